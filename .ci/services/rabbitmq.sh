# A node of its own on loopback, with its own port mapper, so that nothing else on the machine is touched.
install_packages rabbitmq-server
rabbit="$scratch/rabbitmq"
install -d -o rabbitmq "$rabbit"
rabbit_port=$(free_port) epmd_port=$(free_port) distribution_port=$(free_port)
cat >"$rabbit/rabbitmq.conf" <<EOF
listeners.tcp.1 = 127.0.0.1:$rabbit_port
distribution.listener.interface = 127.0.0.1
EOF
epmd -address 127.0.0.1 -port "$epmd_port" >/dev/null 2>&1 &
on_exit kill $!
(cd "$rabbit" && exec setpriv --reuid rabbitmq --regid rabbitmq --clear-groups env \
  HOME="$rabbit" ERL_EPMD_PORT="$epmd_port" ERL_EPMD_ADDRESS=127.0.0.1 \
  RABBITMQ_NODENAME=seawall@localhost RABBITMQ_DIST_PORT="$distribution_port" \
  RABBITMQ_CONFIG_FILE="$rabbit/rabbitmq.conf" RABBITMQ_ENABLED_PLUGINS_FILE="$rabbit/plugins" \
  RABBITMQ_MNESIA_BASE="$rabbit/data" RABBITMQ_LOG_BASE="$rabbit/log" \
  /usr/lib/rabbitmq/bin/rabbitmq-server) >"$scratch/rabbitmq.log" 2>&1 &
rabbit_pid=$!
stop_rabbitmq() { kill "$rabbit_pid" && wait "$rabbit_pid"; }
on_exit stop_rabbitmq
for _ in $(seq 240); do is_listening "$rabbit_port" && break || sleep 0.5; done
is_listening "$rabbit_port" || { cat "$scratch/rabbitmq.log"; exit 1; }
export SEAWALL_TEST_RABBITMQ="amqp://127.0.0.1:$rabbit_port"
