// Command gracebridge-runc stands in for runc, or for crun when it is called
// gracebridge-crun, and gives each container its stop settings on the way.
// With the verb "hook" it is an OCI hook instead.
package main

import (
	"fmt"
	"os"

	"gracebridge/internal/config"
	"gracebridge/oci"
)

func main() {
	paths := config.DefaultPaths()
	line := oci.ParseCommandLine(os.Args[1:])
	switch {
	case line.Verb == "hook":
		hook(paths, os.Args[2:])
		return
	case line.Spec != "":
		patch(paths, line)
	}
	err := execRuntime(paths)
	runtimeLog(line).Error("gracebridge-runc: ", err)
	if line.Log != "" {
		fmt.Fprintln(os.Stderr, "gracebridge-runc:", err)
	}
	os.Exit(1)
}
