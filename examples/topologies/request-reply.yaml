# Two clients ask one server.
# Build the devices in the folder `build` beside this file, then: weir run request-reply.yaml
name: request-reply
devices:
  server:
    type: plugin
    library: build/server.so
    channels:
      requests: {type: rep, method: bind, address: "ipc://requests"}
  client1:
    type: plugin
    library: build/client.so
    options: {count: 100}
    channels:
      requests: {type: req, method: connect, address: "ipc://requests"}
  client2:
    type: plugin
    library: build/client.so
    options: {count: 50}
    channels:
      requests: {type: req, method: connect, address: "ipc://requests"}
