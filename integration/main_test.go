//go:build e2e

package integration

import (
	"log"
	"os"
	"path/filepath"
	"testing"

	"gracebridge/integration/node"
)

var artifacts *node.Artifacts

func TestMain(m *testing.M) {
	if kind := os.Getenv(peerVariable); kind != "" {
		runPeer(kind, os.Args[1], os.Args[2])
	}
	if err := run(m); err != nil {
		log.Fatal(err)
	}
}

func run(m *testing.M) error {
	source, err := filepath.Abs("..")
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "gracebridge-e2e")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if artifacts, err = node.Build(source, dir); err != nil {
		return err
	}
	m.Run()
	return nil
}

// long marks a scenario that -short leaves out, to keep CI within its time.
func long(t testing.TB) {
	if testing.Short() {
		t.Skip("a long scenario; make e2e runs it")
	}
}
