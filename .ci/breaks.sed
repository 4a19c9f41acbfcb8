# The steps in CHANGELOG.md that the last release's manual and examples need, for checks/compatibility.sh.
# A line belongs here only if the changelog lists its break. Empty this file at each release.

# Keys that are gone.
/^(count_retries|scoped|pause_when_spent|use_budget) = /d
s/slow_attempt = "cut"/attempt = "10s"/
