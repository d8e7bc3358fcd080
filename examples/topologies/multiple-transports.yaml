# One sink waits for shared memory and ZeroMQ at once.
# Build the devices in the folder `build` beside this file, then: weir run multiple-transports.yaml
name: multiple-transports
devices:
  near:
    type: plugin
    library: build/sampler.so
    options: {count: 1000}
    channels:
      out: {type: push, method: connect, transport: shmem, address: "ipc://near", linger: 1 min}
  far:
    type: plugin
    library: build/sampler.so
    options: {count: 500}
    channels:
      out: {type: push, method: connect, transport: zeromq, address: "ipc://far", linger: 1 min}
  sink:
    type: plugin
    library: build/sink.so
    options: {expect: 1500}
    channels:
      in:
        type: pull
        method: bind
        sockets:
          - {transport: shmem, address: "ipc://near"}
          - {transport: zeromq, address: "ipc://far"}
