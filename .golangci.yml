version: "2"
run:
  allow-serial-runners: true
  build-tags: [mutants]
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - gosec
    - lll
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
    lll:
      line-length: 120
      tab-width: 4
    depguard:
      rules:
        domain-has-no-transport:
          files: ["**/internal/{base,core,upstream,confine,power,workflow}/**", "!$test"]
          deny:
            - pkg: google.golang.org/grpc
              desc: domain packages import no gRPC
            - pkg: github.com/host-authority/host-authority/proto
              desc: the server translates between proto and domain
        strict-json:
          files: ["!$test"]
          deny:
            - pkg: encoding/json$
              desc: it accepts repeated and wrong-case keys
  exclusions:
    presets: [std-error-handling]
    rules:
      - path: _test\.go$
        linters: [gosec, lll]
      # Go has no way to break a struct tag.
      - source: ' jsonschema:"'
        linters: [lll]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/host-authority/host-authority]
