# The examples that end by themselves. `outage` fails if it misses an expectation.
for example in any_service grpc hyper_client reqwest_client outage; do
  cargo run --quiet --all-features --example "$example"
done
