# Typed messages under subjects. The history gives the monitor what was published before it subscribed.
# Build the devices in the folder `build` beside this file, then: weir run slow-control.yaml
name: slow-control
devices:
  sensor:
    type: plugin
    library: build/sensor.so
    channels:
      out: {type: pub, method: bind, address: "ipc://sensors", history: 10}
  monitor:
    type: plugin
    library: build/monitor.so
    channels:
      in: {type: sub, method: connect, address: "ipc://sensors", subscribe: [/lab1/...]}
