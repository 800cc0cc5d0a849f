version: "2"
run:
  allow-serial-runners: true
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - gosec
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
  settings:
    gosec:
      # The product's job is to open the files and start the programs that its
      # owner names; G104 repeats errcheck.
      excludes: [G104, G115, G204, G304, G702, G703]
    depguard:
      rules:
        calls-go-one-way:
          files: ["**/internal/**", "!**/internal/cli/**", "!$test"]
          deny:
            - pkg: github.com/host-authority/host-authority/internal/cli
              desc: only main imports the commands
        domain-has-no-transport:
          files:
            - "**/internal/{audit,core,doctor,group,harness,heldfs,ipc,jsondoc,mount,nanoclaw,onecli,printable,refusal,sandbox,settings,state,task,tessie}/**"
            - "!$test"
          deny:
            - pkg: google.golang.org/grpc
              desc: domain packages import no gRPC
            - pkg: github.com/host-authority/host-authority/proto
              desc: the server translates between proto and domain
            - pkg: github.com/host-authority/host-authority/internal/server
              desc: the server calls the domain, never the reverse
        hostile-side-opens-no-store:
          files: ["**/internal/{agent,bridge,ipc}/**", "**/cmd/ipc-bridge/**", "!$test"]
          deny:
            - pkg: github.com/host-authority/host-authority/internal/state
              desc: the bridge and the agent open no store
            - pkg: github.com/host-authority/host-authority/internal/core
              desc: the bridge and the agent open no store
            - pkg: github.com/host-authority/host-authority/internal/audit
              desc: the bridge and the agent open no store
            - pkg: github.com/host-authority/host-authority/internal/group
              desc: the bridge and the agent open no store
            - pkg: github.com/host-authority/host-authority/internal/server
              desc: the bridge and the agent open no store
        strict-json:
          files: ["!$test"]
          deny:
            - pkg: encoding/json$
              desc: it accepts repeated and wrong-case keys
  exclusions:
    presets: [std-error-handling]
    rules:
      - path: _test\.go$
        linters: [gosec]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/host-authority/host-authority]
