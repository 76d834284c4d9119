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
    - lll
    - misspell # With no locale set, it accepts UK and US spellings alike.
    - nilerr
    - unconvert
  settings:
    lll:
      line-length: 120
      tab-width: 4
    staticcheck:
      # Only the assembly generator imports avo, and with dots it reads like assembly.
      dot-import-whitelist:
        - github.com/mmcloughlin/avo/build
        - github.com/mmcloughlin/avo/operand
  exclusions:
    rules:
      # Go has no way to break a struct tag, which is where a flag's help is.
      - source: '`[a-z]+:".*help:".*`$'
        linters: [lll]
      # An example closes its model as a user would.
      - path: ^(examples/|example_test\.go)
        source: defer \w+\.Close\(\)
        linters: [errcheck]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
