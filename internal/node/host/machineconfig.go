package host

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"gracebridge/internal/config"
	"gracebridge/internal/safefile"
)

// machineConfig is the part of OpenShift's MachineConfig that names files.
type machineConfig struct {
	Spec struct {
		Config struct {
			Storage struct{ Files []struct{ Path string } }
			Systemd struct {
				Units []struct {
					Name    string
					DropIns []struct{ Name string }
				}
			}
		}
	}
}

// ManagedFiles returns the files that OpenShift's machine config daemon watches, as
// paths below the node's root. It returns none on any other node.
func ManagedFiles(paths config.Paths) (files []string, _ error) {
	const units = "/etc/systemd/system"
	path := paths.Host("/etc/machine-config-daemon/currentconfig")
	content, err := safefile.Read(path, 64<<20)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var current machineConfig
	if err := json.Unmarshal(content, &current); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for _, file := range current.Spec.Config.Storage.Files {
		files = append(files, paths.Host(file.Path))
	}
	for _, unit := range current.Spec.Config.Systemd.Units {
		files = append(files, paths.Host(filepath.Join(units, unit.Name)))
		for _, dropIn := range unit.DropIns {
			files = append(files, paths.Host(filepath.Join(units, unit.Name+".d", dropIn.Name)))
		}
	}
	return files, nil
}
