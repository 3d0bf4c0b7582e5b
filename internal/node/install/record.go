package install

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"gracebridge/grace"
	"gracebridge/internal/config"
	"gracebridge/internal/node/host"
	"gracebridge/internal/safefile"
)

const recordVersion = 1

// record is what install has done, or was about to, for a later run to undo or finish.
type record struct {
	FormatVersion int    `json:"formatVersion"`
	Mode          Mode   `json:"mode"`
	BinDir        string `json:"binDir"`
	// Files are the paths that are ours to remove.
	Files []string `json:"files"`
	// Running is a digest of the program and configuration that the daemon was started with.
	Running string `json:"running"`

	KubeletUnit grace.Unit `json:"kubeletUnit"`
	// KubeletEndpoint is what kubelet had before KubeletFiles were changed.
	KubeletEndpoint string `json:"kubeletEndpoint,omitempty"`
	// KubeletFiles have a backup each. The values are digests of what we wrote.
	KubeletFiles map[string]string `json:"kubeletFiles,omitempty"`
	// ReplaceKubeletShutdown is set while kubelet's own graceful shutdown is to be kept off.
	// KubeletShutdown has the files that were edited for that, by path.
	ReplaceKubeletShutdown bool                    `json:"replaceKubeletShutdown,omitempty"`
	KubeletShutdown        map[string]shutdownEdit `json:"kubeletShutdown,omitempty"`
	// InRuntimePath is set once containers may have been created through our wrapper or hook.
	InRuntimePath bool `json:"inRuntimePath,omitempty"`
	// KubectlUnits are the services that install found to run kubectl as they stop, and has named.
	KubectlUnits []grace.Unit `json:"kubectlUnits,omitempty"`

	// Unfinished and KubeletStale outlive a run that was interrupted: then the files
	// may be right, and what is running not.
	Unfinished   bool `json:"unfinished,omitempty"`
	KubeletStale bool `json:"kubeletStale,omitempty"`
}

// ledKubeletToProxy is false if kubelet was there before install changed any file.
func (r record) ledKubeletToProxy() bool { return len(r.KubeletFiles) > 0 && r.KubeletEndpoint != "" }

func digest(content []byte) string { return fmt.Sprintf("%x", sha256.Sum256(content)) }

func (in *Installer) recordFile() string { return filepath.Join(in.Paths.StateDir, "install.json") }

func (in *Installer) backupFile(path string) string {
	return filepath.Join(in.Paths.StateDir, "backup", path)
}

// loadRecord returns the zero record on a node where nothing is installed.
func (in *Installer) loadRecord() (record, error) {
	var r record
	content, err := safefile.Read(in.recordFile(), 16<<20)
	if errors.Is(err, fs.ErrNotExist) {
		return r, nil
	}
	if err != nil {
		return r, err
	}
	err = json.Unmarshal(content, &r)
	switch {
	case r.FormatVersion > recordVersion:
		return r, fmt.Errorf("%s: format version %d needs a newer gracebridge", in.recordFile(), r.FormatVersion)
	case err != nil:
		return r, fmt.Errorf("%s is damaged: %w", in.recordFile(), err)
	}
	return r, nil
}

// Recall returns the zero value if nothing is installed, or the record cannot be read.
func Recall(paths config.Paths) host.Installed {
	r, _ := (&Installer{Paths: paths}).loadRecord()
	return host.Installed{Mode: string(r.Mode), ReplacedKubeletShutdown: r.ReplaceKubeletShutdown, KubectlUnits: r.KubectlUnits}
}

// saveRecord also removes what is no longer needed: the backups, or the record itself.
func (in *Installer) saveRecord(r record) error {
	if len(r.KubeletFiles) == 0 {
		if err := os.RemoveAll(in.backupFile("")); err != nil {
			return err
		}
	}
	if r.Mode == notInstalled && !r.Unfinished {
		return change{path: in.recordFile()}.apply()
	}
	r.FormatVersion = recordVersion
	content, err := json.MarshalIndent(r, "", "  ")
	if err == nil {
		err = os.MkdirAll(in.Paths.StateDir, 0o700)
	}
	if err != nil {
		return err
	}
	return safefile.WriteDurably(in.recordFile(), append(content, '\n'), 0o600)
}
