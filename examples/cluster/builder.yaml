# One of two builder nodes for readout.yaml. Start both first; they end when both readout nodes have.
#   weir run examples/cluster/builder.yaml --output data0
#   weir run examples/cluster/builder.yaml --output data1 --set name=builder1 --set links.0.from=tcp://127.0.0.1:5562
name: builder0
monitoring: {listen: "127.0.0.1:0"}
devices:
  events: {type: builder, sources: 2, width: 100 us, timeout: 30 s}
  disk: {type: recorder, directory: data}
links:
  - {from: "tcp://127.0.0.1:5561", to: events, senders: 2}
  - {from: events, to: disk}
