// Package e2e tests the built binaries from outside, against real servers. `make test` provides the broker.
package e2e
