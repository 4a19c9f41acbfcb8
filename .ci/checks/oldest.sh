# The crate builds with the oldest version of each dependency that its manifest allows, and on the oldest Rust that it names.
oldest=target/oldest
mkdir -p "$oldest"
ln -sfn "$PWD/src" "$oldest/src"
# Only what a user's build sees: the tests' dependencies would ask for newer versions.
awk '/^\[/ { is_left_out = /^\[(dev-dependencies|\[(example|test|bench)\])/ } !is_left_out' Cargo.toml >"$oldest/Cargo.toml"
# The flag is unstable, and this variable lets a stable Cargo take it.
RUSTC_BOOTSTRAP=1 cargo generate-lockfile --quiet -Z direct-minimal-versions --manifest-path "$oldest/Cargo.toml"
cargo check --quiet --locked --all-features --target-dir target --manifest-path "$oldest/Cargo.toml"

rust_version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
old_rust="${XDG_CACHE_HOME:-$HOME/.cache}/seawall-ci/rust-$rust_version"
[[ -x $old_rust/bin/cargo ]] || micromamba create --quiet --yes --prefix "$old_rust" -c conda-forge "rust=$rust_version"
# Every feature that does not bring sqlx.
PATH="$old_rust/bin:$PATH" cargo check --quiet --locked --manifest-path "$oldest/Cargo.toml" \
  --features axum,grpc,log,metrics,redis-tls-ring,reqwest,rustls
