# PgBouncer in transaction mode, before the cluster that postgres.sh has started. Its pools are smaller than a store's,
# so a client's transactions really do move from one server connection to another.
install_packages pgbouncer
install -d -o postgres "$scratch/pgbouncer"
pgbouncer_port=$(free_port)
echo '"postgres" ""' >"$scratch/pgbouncer/users"
cat >"$scratch/pgbouncer/pgbouncer.ini" <<END
[databases]
* = host=127.0.0.1 port=$postgres_port

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = $pgbouncer_port
unix_socket_dir =
auth_type = trust
auth_file = $scratch/pgbouncer/users
pool_mode = transaction
default_pool_size = 8
server_round_robin = 1
server_idle_timeout = 2
max_client_conn = 400
logfile = $scratch/pgbouncer/log
pidfile = $scratch/pgbouncer/pid
END
(cd / && runuser -u postgres -- /usr/sbin/pgbouncer --daemon --quiet "$scratch/pgbouncer/pgbouncer.ini")
for _ in {1..100}; do [[ -s $scratch/pgbouncer/pid ]] && is_listening "$pgbouncer_port" && break; sleep 0.1; done
on_exit kill "$(cat "$scratch/pgbouncer/pid")"
export SEAWALL_TEST_PGBOUNCER="postgres://postgres@127.0.0.1:$pgbouncer_port"
