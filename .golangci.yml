version: "2"

run:
  build-tags: [guest, isal]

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
              desc: only cmd/iserctl and internal/daemon log; return an error or call a hook
        test-code:
          list-mode: lax
          files: ["!$test", "!${config-path}/test/**"]
          deny:
            - pkg: github.com/iserctl/iserctl/test
              desc: the product does not depend on its tests
        libraries:
          list-mode: lax
          files: ["!$test", "!${config-path}/cmd/**", "!${config-path}/internal/**", "!${config-path}/test/**"]
          deny:
            - {pkg: github.com/iserctl/iserctl/internal/attach, desc: &down calls go down the layers}
            - {pkg: github.com/iserctl/iserctl/internal/stack, desc: *down}
            - {pkg: github.com/iserctl/iserctl/internal/target, desc: *down}
        nbd:
          list-mode: lax
          files: ["${config-path}/nbd/**", "!$test"]
          deny: &module
            - {pkg: github.com/iserctl/iserctl/, desc: the layer graph in .golangci.yml has no such edge}
          allow:
            - github.com/iserctl/iserctl/internal/
            - github.com/iserctl/iserctl/block
            - github.com/iserctl/iserctl/nbd
        lun:
          list-mode: lax
          files: ["${config-path}/iscsi/lun/**", "!$test"]
          deny: *module
          allow:
            - github.com/iserctl/iserctl/internal/
            - github.com/iserctl/iserctl/iscsi$
            - github.com/iserctl/iserctl/iscsi/pdu
            - github.com/iserctl/iserctl/iscsi/scsi
            - github.com/iserctl/iserctl/block
            - github.com/iserctl/iserctl/mem
            - github.com/iserctl/iserctl/nbd
            - github.com/iserctl/iserctl/pi
        iscsi:
          list-mode: lax
          files: ["${config-path}/iscsi/*.go", "!$test"]
          deny: *module
          allow:
            - github.com/iserctl/iserctl/internal/
            - github.com/iserctl/iserctl/iscsi/pdu
            - github.com/iserctl/iserctl/iscsi/scsi
            - github.com/iserctl/iserctl/pi
        codecs:
          list-mode: lax
          files: ["${config-path}/iscsi/pdu/**", "${config-path}/iscsi/scsi/**", "!$test"]
          deny: *module
          allow:
            - github.com/iserctl/iserctl/internal/
            - github.com/iserctl/iserctl/pi
        tcp:
          list-mode: lax
          files: ["${config-path}/iscsi/tcp/**", "!$test"]
          deny: *module
          allow:
            - github.com/iserctl/iserctl/internal/
            - github.com/iserctl/iserctl/iscsi$
            - github.com/iserctl/iserctl/iscsi/pdu
            - github.com/iserctl/iserctl/iscsi/scsi
            - github.com/iserctl/iserctl/pi
        iser:
          list-mode: lax
          files: ["${config-path}/iser/**", "!$test"]
          deny: *module
          allow:
            - github.com/iserctl/iserctl/internal/
            - github.com/iserctl/iserctl/iscsi$
            - github.com/iserctl/iserctl/iscsi/pdu
            - github.com/iserctl/iserctl/iscsi/scsi
            - github.com/iserctl/iserctl/iser
            - github.com/iserctl/iserctl/mem
            - github.com/iserctl/iserctl/pi
            - github.com/iserctl/iserctl/verbs$
        mem:
          list-mode: lax
          files: ["${config-path}/mem/**", "!$test"]
          deny: *module
          allow:
            - github.com/iserctl/iserctl/internal/
            - github.com/iserctl/iserctl/pi
            - github.com/iserctl/iserctl/verbs$
        verbs:
          list-mode: lax
          files: ["${config-path}/verbs/**", "!$test"]
          deny: *module
          allow:
            - github.com/iserctl/iserctl/internal/
            - github.com/iserctl/iserctl/pi
            - github.com/iserctl/iserctl/verbs
        pi:
          list-mode: lax
          files: ["${config-path}/pi/**", "!$test"]
          deny: *module
          allow:
            - github.com/iserctl/iserctl/pi
