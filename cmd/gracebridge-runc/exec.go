package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"gracebridge/internal/config"
)

// triedVariable lists the programs that we have taken for the real runtime. If
// one was a copy of us, or a script that calls us, it is passed over this time.
const triedVariable = "GRACEBRIDGE_RUNC_TRIED"

// execRuntime returns only if it fails. It reads no configuration: a typo there
// must not change which runtime is asked to kill a container that another made.
func execRuntime(paths config.Paths) error {
	names := []string{"runc", "crun"}
	if strings.HasSuffix(os.Args[0], "crun") {
		names = names[1:]
	}
	// A link beside the configuration names a runtime that is not on the PATH.
	dirs := append([]string{filepath.Dir(paths.Config)}, filepath.SplitList(os.Getenv("PATH"))...)
	for _, dir := range []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"} {
		dirs = append(dirs, paths.Host(dir))
	}

	self, _ := os.Stat("/proc/self/exe")
	tried := filepath.SplitList(os.Getenv(triedVariable))
	for _, name := range names {
		for _, dir := range dirs {
			path := filepath.Join(dir, name)
			// A relative entry would be looked up in the bundle.
			if !filepath.IsAbs(path) || slices.Contains(tried, path) {
				continue
			}
			info, err := os.Stat(path)
			isProgram := err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
			if !isProgram || os.SameFile(info, self) {
				continue
			}
			_ = os.Setenv(triedVariable, strings.Join(append(tried, path), ":"))
			return fmt.Errorf("exec %s: %w", path, syscall.Exec(path, append([]string{path}, os.Args[1:]...), os.Environ()))
		}
	}
	return fmt.Errorf("no %s, other than this wrapper, in %s", strings.Join(names, " or "), strings.Join(dirs, ":"))
}
