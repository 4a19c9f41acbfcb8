# It shares the main build folder, so that common dependencies are built once.
consumer=(--manifest-path examples/consumer/Cargo.toml)
cargo fmt --check "${consumer[@]}"
cargo clippy --quiet --target-dir target "${consumer[@]}" -- -D warnings
cargo run --quiet --target-dir target "${consumer[@]}" -- "$SEAWALL_TEST_RABBITMQ"
