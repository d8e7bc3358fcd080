# A proxy between any pushes on port 5570 and any pulls on port 5571. It runs until it is stopped.
#
#   weir run proxy.yaml
#   weir channel pull tcp://127.0.0.1:5571 --set protocol=weir      # in two or more terminals
#   seq 100 | weir channel push tcp://127.0.0.1:5570 --set protocol=weir
name: proxy
devices:
  hub:
    type: proxy
    channels:
      front: {method: bind, address: "tcp://127.0.0.1:5570"}
      back: {method: bind, address: "tcp://127.0.0.1:5571"}
