# A cluster of its own, so that nothing else on the machine is touched.
install_packages postgresql openssl
postgres_bin=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -1)
install -d -o postgres "$scratch/postgres"
as_postgres() { (cd / && runuser -u postgres -- "$postgres_bin/$1" -D "$scratch/postgres/data" "${@:2}"); }
as_postgres initdb --auth=trust --encoding=UTF8 >/dev/null
(cd / && runuser -u postgres -- openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost \
  -keyout "$scratch/postgres/data/server.key" -out "$scratch/postgres/data/server.crt" 2>/dev/null)
postgres_port=$(free_port)
as_postgres pg_ctl start --silent --wait --log "$scratch/postgres/log" \
  --options "-h 127.0.0.1 -p $postgres_port -k $scratch/postgres -N 400 -l"
on_exit as_postgres pg_ctl stop --silent --mode immediate
export SEAWALL_TEST_POSTGRES="postgres://postgres@127.0.0.1:$postgres_port"
# Only the test of TLS asks for it.
export PGSSLMODE=disable
