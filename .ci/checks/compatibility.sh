# A program that follows the last release's manual keeps working: that release's features are all there, its examples and
# the Rust in its manual compile against today's source, and its settings load. `.ci/breaks.sed` first takes the steps
# that the changelog lists.
release_id=0ad8a98637827b85da334977b9712bf397d8d6e8

if ! git cat-file -e "$release_id^{commit}" 2>/dev/null; then
  # A shallow clone lacks the commit.
  git fetch --quiet origin "$release_id" || git fetch --quiet --unshallow origin
fi
release=target/release-source
rm -rf "$release"
mkdir -p "$release"
git archive "$release_id" | tar -x -C "$release"
find "$release"/{README.md,docs,examples} \( -name '*.md' -o -name '*.rs' -o -name '*.toml' \) \
  -exec sed -i -E -f .ci/breaks.sed {} +

## The features.

# Each line is a feature, and one that it turns on: itself, or another.
list_features() {
  cargo metadata --no-deps --format-version 1 --manifest-path "$1" | jq -r '
    .packages[0].features as $all | $all | keys[] | "\(.) -> \(recurse($all[.][] | select($all[.])))"' | sort -u
}
install_packages jq
list_features "$release/Cargo.toml" >target/features-released
list_features Cargo.toml >target/features-today
lost_features=$(comm -23 target/features-released target/features-today)
if [[ -n $lost_features ]]; then
  printf 'features that %s had and that are gone:\n%s\n' "$release_id" "$lost_features"
  exit 1
fi

## The manual's samples, each in a file that is named for its page and line.

mkdir "$release/samples"
awk -v folder="$release/samples" '
  /^```/ && sample { close(sample); sample = ""; next }
  /^```(rust|toml)/ { page = FILENAME; sub(/.*\//, "", page); sample = folder "/" page "-" FNR (/rust/ ? ".rs" : ".toml"); next }
  sample { print >sample }' "$release/README.md" "$release"/docs/*.md

## The Rust, against today's source.

# The manual becomes one more example. A closure can hold items, statements and `?` alike, and `# ` only hides a line.
{
  echo '#![allow(unused, missing_docs)] fn main() {'
  for sample in "$release"/samples/*.rs; do
    echo "let _ = || { // ${sample##*/}"
    sed 's/^# //' "$sample"
    echo '};'
  done
  echo '}'
} >"$release/examples/manual.rs"

# Today's package, with the release's examples in place of its own.
rm -r "$release/src"
ln -s "$PWD/src" "$release/src"
cp Cargo.lock "$release"
{
  awk '/^\[/ { is_target = /^\[\[/ } !is_target' Cargo.toml
  git show "$release_id:Cargo.toml" | awk '/^\[/ { is_target = /^\[\[example/ } is_target'
} >"$release/Cargo.toml"
cargo check --quiet --all-features --examples --target-dir target --manifest-path "$release/Cargo.toml"
cargo check --quiet --target-dir target --manifest-path "$release/examples/consumer/Cargo.toml"

## The settings. The other TOML in the manual is a manifest or a scenario.

settings_files=$(grep -rlE --include='*.toml' '^\[(client|server)\.' "$release"/{samples,examples})
for file in $settings_files; do
  # The list of every key has those with no default as comments, even where they are required.
  sed -i -E 's/^# (.*# required)/\1/' "$file"
  # Some leave their store's or their fleet's URL to the program. `check` connects to neither.
  SEAWALL__STORE__URL=sqlite://unused.db SEAWALL__FLEET__ENABLED=false \
    cargo run --quiet --all-features --bin seawall -- check "$file" >/dev/null
done
