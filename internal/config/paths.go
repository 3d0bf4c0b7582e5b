package config

import (
	"cmp"
	"os"
	"path/filepath"
)

// RootVariable names an environment variable that moves every default path
// below another directory, so that the programs can run against a fixture.
const RootVariable = "GRACEBRIDGE_ROOT"

// Paths are where things are on a node.
type Paths struct {
	Root     string
	Config   string
	StateDir string
}

// DefaultPaths returns the paths on the node that this process runs on.
func DefaultPaths() Paths { return PathsUnder(cmp.Or(os.Getenv(RootVariable), "/")) }

// PathsUnder are the default paths of a node whose file system is at root.
func PathsUnder(root string) Paths {
	p := Paths{Root: root}
	p.Config = p.Host("/etc/gracebridge/config.yaml")
	p.StateDir = p.Host("/var/lib/gracebridge")
	return p
}

// Host returns where an absolute path of the node is, given Root.
func (p Paths) Host(path string) string { return filepath.Join(p.Root, path) }

// RuntimeUnits is systemd's unit directory for the current boot.
func (p Paths) RuntimeUnits() string { return p.Host("/run/systemd/system") }

// RunDir is where our processes keep what they share until the next boot.
func (p Paths) RunDir() string { return p.Host("/run/gracebridge") }

// Reports is the directory of the drains' reports.
func (p Paths) Reports() string { return filepath.Join(p.StateDir, "reports") }

// Detected is the file of settings that install found out, and that Config overrides.
func (p Paths) Detected() string { return p.Host("/etc/gracebridge/detected.yaml") }
