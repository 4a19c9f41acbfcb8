# The two promises to a program that was written against the last release: the public API has only grown, and that
# release's examples still compile.
release_id=af86851f9a33d2632a28c5d3080a16abfcfaf792
semver_checks_version=0.51.0

if ! git cat-file -e "$release_id^{commit}" 2>/dev/null; then
  # A shallow clone lacks the commit.
  git fetch --quiet origin "$release_id" || git fetch --quiet --unshallow origin
fi

# Unpacks the release into target/. Its files keep their dates, so Cargo builds nothing twice.
unpack_release() {
  rm -rf "$1"
  mkdir -p "$1"
  git archive "$release_id" | tar -x -C "$1"
}

## The public API, with all features.

# Without optimisation it builds in a fraction of the time, and it is built once for each machine.
tools="${XDG_CACHE_HOME:-$HOME/.cache}/seawall-ci"
CARGO_PROFILE_DEV_DEBUG=false cargo install --quiet --locked --debug --config 'profile.dev.package."*".opt-level=0' \
  --root "$tools" --version "$semver_checks_version" cargo-semver-checks

# Left to itself, the tool would build every dependency twice more. So it is handed rustdoc's JSON, made in our build folder.
describe_api() {
  # Cargo runs rustdoc again only if its pages are missing.
  rm -rf target/doc/seawall
  RUSTDOC="$PWD/.ci/rustdoc-json" cargo doc --quiet --lib --all-features --no-deps --target-dir target --manifest-path "$1"
  mv target/doc/seawall.json "$2"
}
unpack_release target/release-source
describe_api target/release-source/Cargo.toml target/api-released.json
describe_api Cargo.toml target/api-today.json
# Before 1.0 the version numbers would allow anything, so the kind of release is given.
"$tools/bin/cargo-semver-checks" semver-checks --release-type minor \
  --baseline-rustdoc target/api-released.json --current-rustdoc target/api-today.json

# rustdoc's JSON does not list features. Each line is a feature, and one that it turns on: itself, or another.
list_features() {
  cargo metadata --no-deps --format-version 1 --manifest-path "$1" | jq -r '
    .packages[0].features as $all | $all | keys[] | "\(.) -> \(recurse($all[.][] | select($all[.])))"' | sort -u
}
install_packages jq
list_features target/release-source/Cargo.toml >target/features-released
list_features Cargo.toml >target/features-today
lost_features=$(comm -23 target/features-released target/features-today)
if [[ -n $lost_features ]]; then
  printf 'features that %s had and that are gone:\n%s\n' "$release_id" "$lost_features"
  exit 1
fi

## The release's examples, against today's source.

# Today's package, with the release's examples in place of its own.
old_examples=target/release-examples
unpack_release "$old_examples"
rm -r "$old_examples/src"
ln -s "$PWD/src" "$old_examples/src"
cp Cargo.lock "$old_examples"
{
  # Today's manifest without its targets, and then the release's targets.
  awk '/^\[/ { is_target = /^\[\[/ } !is_target' Cargo.toml
  awk '/^\[/ { is_target = /^\[\[/ } is_target' target/release-source/Cargo.toml
} >"$old_examples/Cargo.toml"
cargo check --quiet --all-features --examples --target-dir target --manifest-path "$old_examples/Cargo.toml"
cargo check --quiet --target-dir target --manifest-path "$old_examples/examples/consumer/Cargo.toml"
