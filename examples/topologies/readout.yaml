# readout -> builder -> processor -> sender -> receiver. The last hop is ZeroMQ, as between hosts.
# Build the devices in the folder `build` beside this file, then: weir run readout.yaml
name: readout
devices:
  readout:
    type: readout
    driver: {type: sim, generate: {frames: 2000, size: 1 KiB}}
    format: sim
  builder: {type: plugin, library: build/builder.so, options: {frames: 10}}
  processor: {type: plugin, library: build/processor.so}
  sender:
    type: plugin
    library: build/processor.so
    channels:
      out: {type: push, method: connect, transport: zeromq, address: "ipc://receiver", linger: 1 min}
  receiver:
    type: plugin
    library: build/sink.so
    options: {expect: 200, parts: 3}
    channels:
      in: {type: pull, method: bind, transport: zeromq, address: "ipc://receiver"}
links:
  - {from: readout, to: builder}
  - {from: builder, to: processor}
  - {from: processor, to: sender}
