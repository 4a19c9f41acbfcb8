# Runs the model checks in src/model. `cargo rustc` sets the flag for this crate alone, so that the dependencies
# are not built again. The touch makes Cargo run rustc, and so write the binary, even if nothing has changed.
touch src/lib.rs
cargo rustc --quiet --all-features --lib --profile test -- --cfg seawall_model --emit link=target/model-tests
target/model-tests model::
