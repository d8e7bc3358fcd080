# The folder on the controller with what deploy/package.sh built. When empty, apt's sources must have the packages.
weir_package_folder: ""

# Besides weir: any of weir-dpdk, weir-hdf5, weir-kafka, weir-dev and python3-weir.
weir_extra_packages: []

# The nodes of this host by name. Each has:
#   config:    the node's file, as a map; or
#   file:      a file on the controller, which is copied as it is
#   take_data: true to start a run whenever the node comes up
#   folders:   where it writes besides /var/lib/weir/NAME; missing ones are made
#   state:     absent to stop the node and remove its file; the recordings stay
weir_nodes: {}

# Existing users who may control the nodes and read the recordings.
weir_operators: []

# Huge pages of the default size to reserve. With 0 the role sets none.
weir_huge_pages: 0

# A restart ends the run in progress. Unless this is true, a node that is up keeps its old program and unit.
weir_restart: false
