package install

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"gracebridge/cri"
	"gracebridge/deploy"
	"gracebridge/grace"
	"gracebridge/internal/config"
	"gracebridge/internal/node/bridge"
	"gracebridge/internal/node/host"
)

const (
	unitDir = "/etc/systemd/system"
	// CRI-O reads only the first of these, unless its hooks_dir says otherwise.
	usualHookDir = "/usr/share/containers/oci/hooks.d"
	otherHookDir = "/etc/containers/oci/hooks.d"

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

// CanHoldPrograms reports false for a folder on a mount that is read-only or noexec. The folder need not exist.
func CanHoldPrograms(dir string) bool {
	var mount unix.Statfs_t
	err := unix.Statfs(dir, &mount)
	if errors.Is(err, unix.ENOENT) && dir != "/" {
		return CanHoldPrograms(filepath.Dir(dir))
	}
	return err == nil && mount.Flags&(unix.ST_RDONLY|unix.ST_NOEXEC) == 0
}

// binDir leaves programs where a package, or make install, has put them.
func (in *Installer) binDir(asked string, previous record) (string, error) {
	usual := host.BinDirs()
	switch {
	case asked != "":
		return asked, nil
	case in.Programs.Dir == deploy.BinDir || slices.Contains(usual, in.Programs.Dir):
		return in.Programs.Dir, nil
	// Where the programs are a package's, they are not ours to replace.
	case slices.Contains(previous.Files, in.Paths.Host(filepath.Join(previous.BinDir, mainProgram))):
		return previous.BinDir, nil
	}
	if i := slices.IndexFunc(usual, in.CanHoldPrograms); i >= 0 {
		return usual[i], nil
	}
	return "", fmt.Errorf("each of %v is read-only or does not allow programs to run: name another folder with --bin-dir", usual)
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

// enabling returns the link that makes a target start a unit.
func enabling(unit, target grace.Unit) (path string, link file) {
	return filepath.Join(unitDir, string(target)+".wants", string(unit)), file{link: "../" + string(unit)}
}

func (in *Installer) hookDir() string {
	if in.CanHoldPrograms(usualHookDir) {
		return usualHookDir
	}
	return otherHookDir
}

// ownFiles are all that a mode puts on the node, by path.
func (in *Installer) ownFiles(mode Mode, binDir string, machine host.Layout, c config.Config) map[string]*file {
	files := map[string]*file{in.Paths.Detected(): {content: c.Detected.Text()}}
	add := func(path string, f file) { files[in.Paths.Host(path)] = &f }
	if in.Programs.Dir != binDir {
		add(filepath.Join(binDir, mainProgram), file{content: in.Programs.main, executable: true})
		add(filepath.Join(binDir, runcWrapper), file{content: in.Programs.wrapper, executable: true})
		add(filepath.Join(binDir, crunWrapper), file{link: runcWrapper})
	}

	addUnit := func(unit grace.Unit) {
		add(filepath.Join(unitDir, string(unit)), file{content: embedded("systemd/"+string(unit), binDir)})
	}
	// The drain unit starts the last two, so no target wants them.
	for _, unit := range []grace.Unit{host.DaemonUnit, grace.DrainUnit, host.DrainFirstUnit, host.DrainArmUnit} {
		addUnit(unit)
	}
	add(enabling(grace.DrainUnit, host.BootTarget))
	// A drain cordons the Node only if the daemon is enabled, and so will be back to lift the cordon.
	if in.Repeated || !host.OperatingSystem(in.Paths).LosesEtc {
		add(enabling(host.DaemonUnit, host.BootTarget))
	}
	dropIns := bridge.PrefixDropIns(c.Policy())
	dropIns[deploy.DrainOrderDropIn] = deploy.DrainOrder(c)
	maps.Copy(dropIns, deploy.DrainFirstDropIns())
	for path, content := range dropIns {
		add(filepath.Join(unitDir, path), file{content: content})
	}

	if mode == Proxy {
		addUnit(host.SocketUnit)
		add(enabling(host.SocketUnit, "sockets.target"))
		socket := files[in.Paths.Host(filepath.Join(unitDir, string(host.SocketUnit)))]
		socket.content = bytes.Replace(socket.content, []byte(proxyEndpoint(grace.Containerd)), []byte(proxyEndpoint(machine.Runtime)), 1)
	}
	if mode == Hook && machine.Runtime == grace.CRIO {
		add(filepath.Join(in.hookDir(), "gracebridge.json"), file{content: embedded("hooks.d/gracebridge.json", binDir)})
	}
	return files
}
