version: "2"

run:
  timeout: 10m
  build-tags: [long]

linters:
  default: standard
  enable:
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - godox
    - misspell
    - nolintlint
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        plugins-use-the-sdk-alone:
          files:
            - "${base-path}/plugins/**"
            - "${base-path}/examples/**"
            - "${base-path}/cmd/sluice-plugin-*/**"
          deny:
            - pkg: github.com/sluice-gateway/sluice/host
              desc: plugins and examples are written on the public sdk
        the-sdk-stays-light:
          files:
            - "${base-path}/sdk/**"
            - "${base-path}/proto/**"
          deny:
            - pkg: github.com/sluice-gateway/sluice/host
              desc: the contract does not depend on the host
            - pkg: github.com/Azure/go-amqp
              desc: a plugin author needs no AMQP library
            - pkg: github.com/nats-io
              desc: a plugin author needs no NATS library
        plugins-run-out-of-process:
          files:
            - "${base-path}/host/**"
            - "${base-path}/cmd/sluice/**"
            - "!$test"
          deny:
            - pkg: github.com/sluice-gateway/sluice/plugins
              desc: the host reaches the standard components like any other plugin
    misspell:
      ignore-rules: [mosquitto]
    staticcheck:
      # The quick fixes are matters of taste.
      checks: [all, -QF*, -ST1000, -ST1003, -ST1016, -ST1020, -ST1021, -ST1022]
  exclusions:
    presets:
      - std-error-handling
    paths:
      - node_modules

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
