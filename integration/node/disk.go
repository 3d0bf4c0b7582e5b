package node

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// File is something to put on a node's disk before it boots.
type File struct{ text, copyOf, linkTo string }

// Text is a file with this content. One that begins with #! is executable.
func Text(content string) File { return File{text: content} }

// CopyOf is a copy of a file on the host.
func CopyOf(hostPath string) File { return File{copyOf: hostPath} }

// Link is a symbolic link.
func Link(target string) File { return File{linkTo: target} }

// Files maps paths on the node to what is there.
type Files map[string]File

// Enable starts the units at boot.
func (f Files) Enable(units ...string) {
	for _, unit := range units {
		f["/etc/systemd/system/multi-user.target.wants/"+unit] = Link("../" + unit)
	}
}

// Disable undoes Enable.
func (f Files) Disable(unit string) { delete(f, "/etc/systemd/system/multi-user.target.wants/"+unit) }

func (n *Node) disk() string { return filepath.Join(n.dir, "disk.raw") }

func (n *Node) copyDisk(fromDir, toDir string) {
	n.host("", "cp", "--sparse=always", "--reflink=auto", filepath.Join(fromDir, "disk.raw"), toDir)
}

// makeDisk edits the image with debugfs, so the host never mounts it.
func (n *Node) makeDisk(files Files) {
	n.copyDisk(n.artifacts.machine, n.dir)

	var script strings.Builder
	var dirs []string
	for name := range files {
		for dir := path.Dir(name); dir != "/"; dir = path.Dir(dir) {
			dirs = append(dirs, dir)
		}
	}
	slices.Sort(dirs)
	dirs = slices.Compact(dirs)
	// Asked to make a directory that exists, debugfs corrupts the file system.
	listing := n.host("stat "+strings.Join(dirs, "\nstat "), "debugfs", "-f", "-", n.disk())
	for _, dir := range dirs {
		if !strings.Contains(listing, "stat "+dir+"\nInode:") {
			fmt.Fprintln(&script, "mkdir", dir)
		}
	}
	for i, name := range slices.Sorted(maps.Keys(files)) {
		file := files[name]
		fmt.Fprintf(&script, "cd %s\nrm %s\n", path.Dir(name), path.Base(name))
		if file.linkTo != "" {
			fmt.Fprintln(&script, "symlink", path.Base(name), file.linkTo)
			continue
		}
		if file.copyOf == "" {
			file.copyOf = filepath.Join(n.dir, "file"+strconv.Itoa(i))
			mode := os.FileMode(0o644)
			if strings.HasPrefix(file.text, "#!") {
				mode = 0o755
			}
			n.check(os.WriteFile(file.copyOf, []byte(file.text), mode))
		}
		_, err := os.Stat(file.copyOf)
		n.check(err)
		fmt.Fprintln(&script, "write", file.copyOf, path.Base(name))
	}
	n.host(script.String(), "debugfs", "-w", "-f", "-", n.disk())
}

// ReadFile returns a file of the node, on or off, or "" if there is none.
func (n *Node) ReadFile(name string) string {
	n.t.Helper()
	if n.vm != nil {
		return n.Try("cat " + name).Stdout
	}
	return n.host("", "debugfs", "-R", "cat "+name, n.disk())
}

// ReadDir returns the sorted names in a directory, without the hidden ones.
func (n *Node) ReadDir(dir string) []string {
	// The disk of a running node lacks whatever is still in its cache or its journal.
	if n.vm != nil {
		return strings.Fields(n.Try("LC_ALL=C ls " + dir).Stdout)
	}
	var names []string
	for line := range strings.Lines(n.host("", "debugfs", "-R", "ls -p "+dir, n.disk())) {
		// Each line is /inode/mode/uid/gid/name/size/.
		if fields := strings.Split(line, "/"); len(fields) > 5 && fields[1] != "0" && !strings.HasPrefix(fields[5], ".") {
			names = append(names, fields[5])
		}
	}
	slices.Sort(names)
	return names
}

// recoverDisk replays the file system's journal, which debugfs does not read.
func (n *Node) recoverDisk() {
	// Its status is not zero when it has replayed something.
	_ = exec.Command("e2fsck", "-p", "-E", "journal_only", n.disk()).Run()
}

func (n *Node) host(stdin, name string, args ...string) string {
	n.t.Helper()
	var stderr strings.Builder
	command := exec.Command(name, args...)
	command.Stdin, command.Stderr = strings.NewReader(stdin), &stderr
	out, err := command.Output()
	if err != nil {
		n.t.Fatalf("%s: %v\n%s", command, err, &stderr)
	}
	return string(out)
}
