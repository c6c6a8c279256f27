version: "2"

run:
  build-tags: [guest, isal, libiscsi]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

linters:
  default: standard
  enable:
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam

  exclusions:
    presets: [std-error-handling] # Close, Flush, Remove and printing

  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments: [{allow-types-before: "*testing.T,testing.TB"}]
        - name: error-naming
        - name: error-return
        - name: error-strings
        - name: exported
          arguments: [disable-stuttering-check]
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else

    # The layer graph of docs/architecture.md. Each rule denies this module and then names
    # what the layer may import; "$" means that package without those below it.
    # Tests may reach further. Within one list, no entry may be a prefix of another.
    depguard:
      rules:
        logging:
          list-mode: lax
          files: ["$all", "!${config-path}/cmd/**", "!${config-path}/internal/attach/daemon/**", "!${config-path}/internal/host/logging/**"]
          deny:
            - pkg: github.com/sirupsen/logrus
              desc: only cmd/iserctl and the serving process log; return an error or call a hook
        test-code:
          list-mode: lax
          files: ["!$test", "!${config-path}/test/**"]
          deny:
            - pkg: github.com/iserctl/iserctl/test
              desc: the product does not depend on its tests
        exit-codes:
          list-mode: lax
          files:
            ["!$test", "!${config-path}/cmd/**", "!${config-path}/test/**", "!${config-path}/internal/tool/**", "!${config-path}/internal/attach/**",
             "!${config-path}/internal/frontend/**", "!${config-path}/internal/target/**", "!${config-path}/internal/connect/option/**", "!${config-path}/internal/host/**"]
          deny:
            - {pkg: github.com/iserctl/iserctl/internal/base/exit, desc: a library's errors carry no exit code}

        # The folders of internal, from the top down.
        tool:
          list-mode: lax
          files: ["${config-path}/internal/tool/**", "!$test"]
          deny: &module
            - {pkg: github.com/iserctl/iserctl/, desc: the layer graph in .golangci.yml has no such edge}
          allow:
            - github.com/iserctl/iserctl/block
            - github.com/iserctl/iserctl/client$
            - github.com/iserctl/iserctl/internal/attach
            - github.com/iserctl/iserctl/internal/base/
            - github.com/iserctl/iserctl/internal/connect
            - github.com/iserctl/iserctl/internal/frontend
            - github.com/iserctl/iserctl/internal/host/
            - github.com/iserctl/iserctl/internal/target
            - github.com/iserctl/iserctl/internal/testkit/nbdclient
            - github.com/iserctl/iserctl/internal/testkit/tupleio
            - github.com/iserctl/iserctl/internal/testkit/vhostclient
            - github.com/iserctl/iserctl/internal/tool/
            - github.com/iserctl/iserctl/internal/wire/
            - github.com/iserctl/iserctl/iscsi
            - github.com/iserctl/iserctl/nbd
            - github.com/iserctl/iserctl/pi
            - github.com/iserctl/iserctl/verbs
        attach:
          list-mode: lax
          files: ["${config-path}/internal/attach/**", "!$test"]
          deny: *module
          allow:
            - github.com/iserctl/iserctl/block
            - github.com/iserctl/iserctl/internal/attach
            - github.com/iserctl/iserctl/internal/base/
            - github.com/iserctl/iserctl/internal/connect
            - github.com/iserctl/iserctl/internal/frontend$
            - github.com/iserctl/iserctl/internal/host/
            - github.com/iserctl/iserctl/internal/wire/
            - github.com/iserctl/iserctl/iscsi$
            - github.com/iserctl/iserctl/iscsi/lun
            - github.com/iserctl/iserctl/iscsi/scsi
            - github.com/iserctl/iserctl/pi
        frontend:
          list-mode: lax
          files: ["${config-path}/internal/frontend/**", "!${config-path}/internal/frontend/vhostscsi/**", "!${config-path}/internal/frontend/vhostdisk/**", "!$test"]
          deny: *module
          allow:
            - github.com/iserctl/iserctl/block
            - github.com/iserctl/iserctl/internal/base/
            - github.com/iserctl/iserctl/internal/connect/option
            - github.com/iserctl/iserctl/internal/frontend
            - github.com/iserctl/iserctl/internal/host/
            - github.com/iserctl/iserctl/internal/wire/
            - github.com/iserctl/iserctl/nbd
            - github.com/iserctl/iserctl/pi
        vhostscsi: # the one front end that speaks SCSI, and what tells a guest's LUN from others
          list-mode: lax
          files: ["${config-path}/internal/frontend/vhostscsi/**", "${config-path}/internal/frontend/vhostdisk/**", "!$test"]
          deny: *module
          allow:
            - github.com/iserctl/iserctl/block
            - github.com/iserctl/iserctl/internal/frontend/vhost$
            - github.com/iserctl/iserctl/internal/frontend/vhostdisk
            - github.com/iserctl/iserctl/internal/wire/stockid
            - github.com/iserctl/iserctl/iscsi$
            - github.com/iserctl/iserctl/iscsi/lun
            - github.com/iserctl/iserctl/iscsi/scsi
            - github.com/iserctl/iserctl/pi
        target:
          list-mode: lax
          files: ["${config-path}/internal/target/**", "!$test"]
          deny: *module
          allow:
            - github.com/iserctl/iserctl/internal/base/
            - github.com/iserctl/iserctl/internal/target
            - github.com/iserctl/iserctl/internal/wire/
            - github.com/iserctl/iserctl/iscsi/pdu
            - github.com/iserctl/iserctl/iscsi/scsi
            - github.com/iserctl/iserctl/mem
            - github.com/iserctl/iserctl/pi
            - github.com/iserctl/iserctl/verbs$
        option:
          list-mode: lax
          files: ["${config-path}/internal/connect/option/**", "!$test"]
          deny: *module
          allow:
            - github.com/iserctl/iserctl/internal/base/
            - github.com/iserctl/iserctl/internal/connect$
            - github.com/iserctl/iserctl/internal/host/
            - github.com/iserctl/iserctl/internal/wire/
            - github.com/iserctl/iserctl/iscsi/lun
            - github.com/iserctl/iserctl/nbd
            - github.com/iserctl/iserctl/pi
            - github.com/iserctl/iserctl/verbs/rdmacore
        connect:
          list-mode: lax
          files: ["${config-path}/internal/connect/**", "!${config-path}/internal/connect/option/**", "!$test"]
          deny: *module
          allow:
            - github.com/iserctl/iserctl/internal/base/
            - github.com/iserctl/iserctl/internal/connect/trace
            - github.com/iserctl/iserctl/internal/wire/
            - github.com/iserctl/iserctl/iscsi
            - github.com/iserctl/iserctl/iser
            - github.com/iserctl/iserctl/pi
            - github.com/iserctl/iserctl/verbs
        host:
          list-mode: lax
          files: ["${config-path}/internal/host/**", "!$test"]
          deny: *module
          allow:
            - github.com/iserctl/iserctl/internal/base/
            - github.com/iserctl/iserctl/internal/host/
            - github.com/iserctl/iserctl/internal/wire/
            - github.com/iserctl/iserctl/iscsi/lun
            - github.com/iserctl/iserctl/iscsi/scsi
        wire:
          list-mode: lax
          files: ["${config-path}/internal/wire/**", "!$test"]
          deny: *module
          allow:
            - github.com/iserctl/iserctl/internal/base/
            - github.com/iserctl/iserctl/internal/wire/
            - github.com/iserctl/iserctl/iscsi/pdu
            - github.com/iserctl/iserctl/pi
            - github.com/iserctl/iserctl/verbs$
        base:
          list-mode: lax
          files: ["${config-path}/internal/base/**", "!$test"]
          deny: *module
          allow:
            - github.com/iserctl/iserctl/internal/base/
        testkit:
          list-mode: lax
          files: ["${config-path}/internal/testkit/**", "!$test"]
          deny: *module
          allow:
            - github.com/iserctl/iserctl/block
            - github.com/iserctl/iserctl/internal/base/
            - github.com/iserctl/iserctl/internal/host/uring
            - github.com/iserctl/iserctl/internal/wire/
            - github.com/iserctl/iserctl/iscsi$
            - github.com/iserctl/iserctl/iscsi/pdu
            - github.com/iserctl/iserctl/iscsi/scsi
            - github.com/iserctl/iserctl/pi
            - github.com/iserctl/iserctl/verbs$
        no-other-folder:
          list-mode: lax
          files: ["${config-path}/internal/**", "!${config-path}/internal/tool/**", "!${config-path}/internal/attach/**", "!${config-path}/internal/frontend/**", "!${config-path}/internal/target/**", "!${config-path}/internal/connect/**", "!${config-path}/internal/host/**", "!${config-path}/internal/wire/**", "!${config-path}/internal/base/**", "!${config-path}/internal/testkit/**", "!$test"]
          deny: *module

        # The public packages, from the top down.
        clienttest:
          list-mode: lax
          files: ["${config-path}/client/clienttest/**", "!$test"]
          deny: *module
          allow:
            - github.com/iserctl/iserctl/internal/base/
            - github.com/iserctl/iserctl/internal/target
            - github.com/iserctl/iserctl/internal/wire/
            - github.com/iserctl/iserctl/pi
            - github.com/iserctl/iserctl/verbs
        client:
          list-mode: lax
          files: ["${config-path}/client/*.go", "!$test"]
          deny: *module
          allow:
            - github.com/iserctl/iserctl/block
            - github.com/iserctl/iserctl/internal/base/
            - github.com/iserctl/iserctl/internal/connect$
            - github.com/iserctl/iserctl/internal/wire/
            - github.com/iserctl/iserctl/iscsi$
            - github.com/iserctl/iserctl/iscsi/lun
            - github.com/iserctl/iserctl/pi
        nbd:
          list-mode: lax
          files: ["${config-path}/nbd/**", "!$test"]
          deny: *module
          allow:
            - github.com/iserctl/iserctl/block
            - github.com/iserctl/iserctl/internal/base/
            - github.com/iserctl/iserctl/internal/wire/
        block:
          list-mode: lax
          files: ["${config-path}/block/**", "!$test"]
          deny: *module
          allow:
            - github.com/iserctl/iserctl/pi
        lun:
          list-mode: lax
          files: ["${config-path}/iscsi/lun/**", "!$test"]
          deny: *module
          allow:
            - github.com/iserctl/iserctl/block
            - github.com/iserctl/iserctl/internal/base/
            - github.com/iserctl/iserctl/internal/wire/
            - github.com/iserctl/iserctl/iscsi$
            - github.com/iserctl/iserctl/iscsi/pdu
            - github.com/iserctl/iserctl/iscsi/scsi
            - github.com/iserctl/iserctl/mem
            - github.com/iserctl/iserctl/pi
        iscsi:
          list-mode: lax
          files: ["${config-path}/iscsi/*.go", "!$test"]
          deny: *module
          allow:
            - github.com/iserctl/iserctl/internal/base/
            - github.com/iserctl/iserctl/internal/wire/
            - github.com/iserctl/iserctl/iscsi/pdu
            - github.com/iserctl/iserctl/iscsi/scsi
            - github.com/iserctl/iserctl/pi
        codecs:
          list-mode: lax
          files: ["${config-path}/iscsi/pdu/**", "${config-path}/iscsi/scsi/**", "!$test"]
          deny: *module
          allow:
            - github.com/iserctl/iserctl/pi
        tcp:
          list-mode: lax
          files: ["${config-path}/iscsi/tcp/**", "!$test"]
          deny: *module
          allow:
            - github.com/iserctl/iserctl/internal/base/
            - github.com/iserctl/iserctl/internal/wire/
            - github.com/iserctl/iserctl/iscsi$
            - github.com/iserctl/iserctl/iscsi/pdu
            - github.com/iserctl/iserctl/iscsi/scsi
            - github.com/iserctl/iserctl/pi
        iser:
          list-mode: lax
          files: ["${config-path}/iser/**", "!$test"]
          deny: *module
          allow:
            - github.com/iserctl/iserctl/internal/base/
            - github.com/iserctl/iserctl/internal/wire/
            - github.com/iserctl/iserctl/iscsi$
            - github.com/iserctl/iserctl/iscsi/pdu
            - github.com/iserctl/iserctl/iscsi/scsi
            - github.com/iserctl/iserctl/mem
            - github.com/iserctl/iserctl/pi
            - github.com/iserctl/iserctl/verbs$
        mem:
          list-mode: lax
          files: ["${config-path}/mem/**", "!$test"]
          deny: *module
          allow:
            - github.com/iserctl/iserctl/internal/base/
            - github.com/iserctl/iserctl/internal/wire/
            - github.com/iserctl/iserctl/pi
            - github.com/iserctl/iserctl/verbs$
        verbs:
          list-mode: lax
          files: ["${config-path}/verbs/**", "!$test"]
          deny: *module
          allow:
            - github.com/iserctl/iserctl/internal/base/
            - github.com/iserctl/iserctl/internal/wire/
            - github.com/iserctl/iserctl/pi
            - github.com/iserctl/iserctl/verbs
        pi:
          list-mode: lax
          files: ["${config-path}/pi/**", "!$test"]
          deny: *module
          allow:
            - github.com/iserctl/iserctl/internal/wire/crc
            - github.com/iserctl/iserctl/pi
