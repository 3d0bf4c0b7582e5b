package install

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"gracebridge/cri"
	"gracebridge/deploy"
	"gracebridge/grace"
	"gracebridge/internal/bridge"
	"gracebridge/internal/config"
	"gracebridge/internal/node"
)

const (
	unitDir  = "/etc/systemd/system"
	hookFile = "/usr/share/containers/oci/hooks.d/gracebridge.json"

	mainProgram = "gracebridge"
	runcWrapper = "gracebridge-runc"
	crunWrapper = "gracebridge-crun"
)

// Programs are the binaries to install.
type Programs struct {
	// Dir is where they are on the node, if they are on it.
	Dir           string
	main, wrapper []byte
}

// ReadPrograms reads this program, and the wrapper beside it.
func ReadPrograms() (Programs, error) {
	self, err := os.Executable()
	if err != nil {
		return Programs{}, err
	}
	p := Programs{Dir: filepath.Dir(self)}
	if p.main, err = os.ReadFile(self); err != nil {
		return p, err
	}
	if p.wrapper, err = os.ReadFile(filepath.Join(p.Dir, runcWrapper)); err != nil {
		return p, fmt.Errorf("%s must be beside %s: %w", runcWrapper, self, err)
	}
	return p, nil
}

// binDir leaves programs where a package, or make install, has put them.
func (in *Installer) binDir(asked string, previous record) string {
	switch {
	case asked != "":
		return asked
	case slices.Contains([]string{deploy.BinDir, "/usr/local/bin", "/opt/bin"}, in.Programs.Dir):
		return in.Programs.Dir
	// Where the programs are a package's, they are not ours to replace.
	case slices.Contains(previous.Files, in.Paths.Host(filepath.Join(previous.BinDir, mainProgram))):
		return previous.BinDir
	}
	return "/usr/local/bin"
}

// proxyEndpoint ends, for CRI-O, in the way by which kubelet picks its source of stats.
func proxyEndpoint(runtime grace.Runtime) cri.Endpoint {
	if runtime == grace.CRIO {
		return "/run/gracebridge/run/crio/crio.sock"
	}
	return "/run/gracebridge/cri.sock"
}

func embedded(name, binDir string) []byte {
	// The names are constants, and a test reads them all.
	content, _ := deploy.Files.ReadFile(name)
	return bytes.ReplaceAll(content, []byte(deploy.BinDir+"/gracebridge"), []byte(binDir+"/gracebridge"))
}

// ownFiles are all that a mode puts on the node, by path.
func (in *Installer) ownFiles(mode Mode, binDir string, machine node.Layout, c config.Config) map[string]*file {
	files := map[string]*file{in.Paths.Detected(): {content: c.Detected.Text()}}
	add := func(path string, f file) { files[in.Paths.Host(path)] = &f }
	if in.Programs.Dir != binDir {
		add(filepath.Join(binDir, mainProgram), file{content: in.Programs.main, executable: true})
		add(filepath.Join(binDir, runcWrapper), file{content: in.Programs.wrapper, executable: true})
		add(filepath.Join(binDir, crunWrapper), file{link: runcWrapper})
	}

	addUnit := func(unit, target grace.Unit) {
		add(filepath.Join(unitDir, string(unit)), file{content: embedded("systemd/"+string(unit), binDir)})
		add(filepath.Join(unitDir, string(target)+".wants", string(unit)), file{link: "../" + string(unit)})
	}
	addUnit(node.DaemonUnit, node.BootTarget)
	addUnit(grace.DrainUnit, node.BootTarget)
	// The drain unit starts this one, so no target wants it.
	add(filepath.Join(unitDir, string(node.DrainFirstUnit)), file{content: embedded("systemd/"+string(node.DrainFirstUnit), binDir)})
	dropIns := bridge.PrefixDropIns(c.Policy())
	dropIns[deploy.DrainOrderDropIn] = deploy.DrainOrder(c)
	maps.Copy(dropIns, deploy.DrainFirstDropIns())
	for path, content := range dropIns {
		add(filepath.Join(unitDir, path), file{content: content})
	}

	if mode == Proxy {
		addUnit(node.SocketUnit, "sockets.target")
		socket := files[in.Paths.Host(filepath.Join(unitDir, string(node.SocketUnit)))]
		socket.content = bytes.Replace(socket.content, []byte(proxyEndpoint(grace.Containerd)), []byte(proxyEndpoint(machine.Runtime)), 1)
	}
	if mode == Hook && machine.Runtime == grace.CRIO {
		add(hookFile, file{content: embedded("hooks.d/gracebridge.json", binDir)})
	}
	return files
}
