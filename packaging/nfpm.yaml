# packaging/build fills in the variables.
name: iserctl
arch: ${ARCH}
version: ${VERSION}
version_schema: none
section: admin
maintainer: The iserctl project
description: |-
  user-space iSER and iSCSI initiator with T10 protection information
  iserctl attaches a remote SCSI LUN as a local disk and checks blocks
  against their protection information. It needs no RDMA adapter and no kernel
  initiator, and comes with a small target.

contents:
  - {src: "${TREE}", dst: /usr, type: tree, expand: true}
  - {src: needrestart.conf, dst: /etc/needrestart/conf.d/iserctl.conf, type: config|noreplace, file_info: {mode: 0644}}

scripts:
  postinstall: scripts/postinstall
  preremove: scripts/preremove
  postremove: scripts/postremove

deb:
  compression: "@COMPRESSION@"

# The RDMA libraries are loaded only when a device is used.
overrides:
  deb:
    depends: ["${DEB_LIBC}"]
    recommends: [kmod, libibverbs1, librdmacm1, ibverbs-providers]
  rpm:
    depends: ["${RPM_LIBC}"]
    recommends: [kmod, libibverbs, librdmacm]
