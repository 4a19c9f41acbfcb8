# No feature, and each alone.
features=$(sed -n '/^\[features\]/,/^\[dependencies\]/s/^\([a-z-]*\) = .*/\1/p' Cargo.toml)
for feature in "" $features; do
  echo "features: [$feature]"
  cargo clippy --quiet --no-default-features --features "$feature" -- -D warnings
done

# The default features bring in no database, TLS or command-line crate.
if cargo tree --edges normal --prefix none | grep -E '^(sqlx|libsqlite3|redis|rustls|native-tls|openssl|clap)'; then
  exit 1
fi

# A program whose rustls uses ring gets no second provider from us.
if cargo tree --edges normal --prefix none --features postgres-ring | grep -E '^aws-lc'; then
  exit 1
fi
