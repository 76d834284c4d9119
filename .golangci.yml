version: "2"

run:
  tests: true
  # Wait for another run on the same machine instead of failing.
  allow-serial-runners: true

linters:
  default: standard
  enable:
    - copyloopvar
    - errorlint
    - misspell # With no locale set, it accepts UK and US spellings alike.
    - nilerr
    - unconvert
  settings:
    staticcheck:
      # Only the assembly generator imports avo, and with dots it reads like assembly.
      dot-import-whitelist:
        - github.com/mmcloughlin/avo/build
        - github.com/mmcloughlin/avo/operand
  exclusions:
    rules:
      # An example closes its model as a user would.
      - path: ^(examples/|example_test\.go)
        source: defer \w+\.Close\(\)
        linters: [errcheck]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
