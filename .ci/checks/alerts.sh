# The alert rules are valid, and fire when they should and at no other time.
# Debian ships promtool with the server. The package is unpacked and not installed, which would start that server.
install -d -o _apt "$scratch/prometheus"
(cd "$scratch/prometheus" && apt-get update -qq && apt-get download -qq prometheus && dpkg-deb -x prometheus_*.deb .)
promtool="$scratch/prometheus/usr/bin/promtool"
"$promtool" check rules --lint=all --lint-fatal prometheus/alerts.yml
"$promtool" test rules prometheus/alerts.test.yml
