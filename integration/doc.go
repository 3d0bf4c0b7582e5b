// Package integration holds the scenarios that run on a real node. They are
// built with the e2e tag; see docs/contributing.md.
package integration
