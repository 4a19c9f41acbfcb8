# The test starts and stops its own instance.
install_packages nginx-light procps
export PATH="$PATH:/usr/sbin"
