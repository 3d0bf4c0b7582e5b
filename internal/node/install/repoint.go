package install

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"

	"sigs.k8s.io/yaml"

	"gracebridge/cri"
	"gracebridge/internal/node/host"
)

// The patterns' one group is what comes before the value.
var (
	endpointFlag = regexp.MustCompile(`(?m)^([^#\n]*` + host.EndpointFlag + `[= ]+["']?)[^\s"'\\]+`)
	endpointKey  = regexp.MustCompile(`(?m)((?:^|[{,])[ \t]*["']?containerRuntimeEndpoint["']?[ \t]*:[ \t]*["']?)[^\s"',}#]*`)
)

// withFlag and withKey change a value, and no other byte.
func withFlag(content []byte, url string) []byte {
	return endpointFlag.ReplaceAll(content, []byte("${1}"+url))
}

func withKey(content []byte, url string) []byte {
	switch trimmed := bytes.TrimSpace(content); {
	case endpointKey.Match(content):
		return endpointKey.ReplaceAll(content, []byte("${1}"+url))
	case bytes.HasPrefix(trimmed, []byte("{")):
		return bytes.Replace(content, []byte("{"), fmt.Appendf(nil, `{"containerRuntimeEndpoint": %q,`, url), 1)
	case !bytes.HasSuffix(content, []byte("\n")):
		content = append(bytes.Clone(content), '\n')
	}
	return fmt.Appendf(bytes.Clone(content), "containerRuntimeEndpoint: %s\n", url)
}

// repoint returns kubelet's files as they would be with that endpoint. The flag,
// if kubelet has it, comes from one of unitFiles.
func (in *Installer) repoint(files view, kubelet *host.Kubelet, unitFiles []string, to cri.Endpoint) (map[string]*file, error) {
	wanted := map[string]*file{}
	edit := func(path string, change func([]byte, string) []byte, only *regexp.Regexp) {
		// A link stays a link.
		path, _ = filepath.EvalSymlinks(in.Paths.Host(path))
		if current, _ := files.read(path); current != nil && (only == nil || only.Match(current.content)) {
			wanted[path] = &file{content: change(current.content, to.URL())}
		}
	}
	var misread error
	// The pattern does not know all of YAML, so a parser has the last word.
	checkedKey := func(content []byte, url string) []byte {
		content = withKey(content, url)
		var settings host.KubeletSettings
		if yaml.Unmarshal(content, &settings) != nil || settings.ContainerRuntimeEndpoint != url {
			misread = errors.New("cannot change containerRuntimeEndpoint in kubelet's configuration: write it and its value on one line")
		}
		return content
	}
	if kubelet.Flag(host.EndpointFlag) != "" {
		for _, path := range unitFiles {
			edit(path, withFlag, endpointFlag)
		}
	} else if kubelet.EndpointFile != "" {
		edit(kubelet.EndpointFile, checkedKey, nil)
	}
	if len(wanted) == 0 {
		return nil, fmt.Errorf("cannot find the file that gives kubelet its endpoint, %s, "+
			"in its unit or its configuration; use --mode auto", kubelet.ContainerRuntimeEndpoint)
	}
	// kubeadm writes this one's value into the main file at each upgrade.
	if main := kubelet.Flag("--config"); main != "" {
		edit(filepath.Join(filepath.Dir(main), "instance-config.yaml"), checkedKey, endpointKey)
	}
	return wanted, misread
}

// backUp keeps the files that are about to change, and notes them in the record.
func (in *Installer) backUp(edits changes, r *record) error {
	r.KubeletFiles = maps.Clone(r.KubeletFiles)
	if r.KubeletFiles == nil {
		r.KubeletFiles = map[string]string{}
	}
	var errs []error
	for _, edit := range edits {
		errs = append(errs, os.MkdirAll(in.Paths.StateDir, 0o700), change{path: in.backupFile(edit.path), after: edit.before}.apply())
		r.KubeletFiles[edit.path] = digest(edit.after.content)
	}
	return errors.Join(errs...)
}

var proxyURL = regexp.MustCompile(`unix:///run/gracebridge/[a-z/.]+`)

// restore returns kubelet's files as they were. A file that someone has changed
// since keeps those changes, and gets only its endpoint back.
func (in *Installer) restore(t transition) (map[string]*file, error) {
	r := t.record
	endpoint := cmp.Or(r.KubeletEndpoint, cri.Endpoint(t.config.Machine().ContainerRuntimeEndpoint).URL())
	wanted := map[string]*file{}
	for path, written := range r.KubeletFiles {
		current, err := t.unedited.read(path)
		if err != nil {
			return nil, err
		}
		if current == nil {
			continue
		}
		if r.KubeletEndpoint == "" && t.config.Machine().ContainerRuntimeEndpoint == "" {
			return nil, fmt.Errorf("%s points kubelet at gracebridge's proxy, and the runtime's own socket is not known. "+
				"Name it with --runtime-endpoint", path)
		}
		wanted[path] = &file{content: proxyURL.ReplaceAllLiteral(current.content, []byte(endpoint))}
		// If kubelet was on the proxy before install, so may the backup be.
		if backup, _ := readFile(in.backupFile(path)); r.ledKubeletToProxy() && backup != nil && digest(current.content) == written {
			wanted[path] = backup
		}
	}
	return wanted, nil
}
