package main

import (
	"fmt"
	"os"
	"syscall"

	"github.com/spf13/cobra"
)

// hostRootFlag lets a command in a privileged container work on its node. The
// function that it returns moves the process there, if the flag was given.
func hostRootFlag(command *cobra.Command) (enter func() error) {
	root := command.Flags().String("host-root", "", "from a container, work on the node whose root is at `DIR`")
	return func() error {
		if *root == "" {
			return nil
		}
		return enterRoot(*root)
	}
}

// enterRoot makes a folder this process's root, so that no link in it can lead outside.
func enterRoot(root string) error {
	if err := syscall.Chroot(root); err != nil {
		return fmt.Errorf("enter %s: %w", root, err)
	}
	return os.Chdir("/")
}
