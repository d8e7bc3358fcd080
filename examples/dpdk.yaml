# Records a board that sends jumbo datagrams to 10.0.0.3:6006, from a NIC that is bound to vfio-pci.
# docs/guide/drivers/dpdk.md shows how to set the host up.
name: dpdk

devices:
  board:
    type: readout
    driver:
      type: dpdk
      nic: "0000:3b:00.0"
      ip: 10.0.0.3
      udp_port: 6006
      mtu: 9000
    format: srs
    pool: {size: 512 MiB}
  disk:
    type: recorder
    directory: data

links:
  - {from: board, to: disk}
