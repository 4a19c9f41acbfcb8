# Each test starts and stops its own instance.
install_packages redis-server procps
