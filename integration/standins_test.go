//go:build e2e

package integration

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"gracebridge/integration/node"
	"gracebridge/internal/scratchimage"
)

// useStandIns names one folder: containerd's transfer service takes the default,
// which is a list, for a single path.
const useStandIns = `[plugins."io.containerd.cri.v1.images".registry]
config_path = "/etc/containerd/certs.d"
`

// addStandIns serves, under the names that critest pulls, images that do what it
// asks of the real ones. They are Debian's busybox and a few scripts.
func addStandIns(t *testing.T, files node.Files, busybox string) {
	files["/etc/containerd/certs.d/_default/hosts.toml"] = node.Text(`server = "http://` + node.Registry + `"`)

	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	put := func(header tar.Header, content []byte) {
		header.Size = int64(len(content))
		check(t, w.WriteHeader(&header))
		must(w.Write(content))(t)
	}
	for r := tar.NewReader(bytes.NewReader(must(os.ReadFile(busybox))(t))); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		check(t, err)
		put(*header, must(io.ReadAll(r))(t))
	}
	for _, dir := range []string{"etc", "home", "root", "usr", "usr/sbin", "var", "var/run", "www"} {
		put(tar.Header{Name: dir + "/", Typeflag: tar.TypeDir, Mode: 0o755}, nil)
	}
	put(tar.Header{Name: "tmp/", Typeflag: tar.TypeDir, Mode: 0o1777}, nil)
	for name, content := range map[string]string{
		"etc/passwd":     "root:x:0:0::/root:/bin/sh\nwww-data:x:33:33::/www:/bin/false\ndefault-user:x:1000:1000::/home:/bin/sh\nnobody:x:65534:65534::/home:/bin/false\n",
		"etc/group":      "root:x:0:\nwww-data:x:33:\ndefault-user:x:1000:\ngroup-defined-in-image:x:50000:default-user\nnogroup:x:65534:\n",
		"www/index.html": "hello\n",
		"usr/sbin/nginx": "#!/bin/sh\necho $$ >/var/run/nginx.pid\necho httpd\ntrap exit TERM\nhttpd -f -p $2 -h /www &\nwait\n",
		// systemd removes an emptied cgroup, at times before containerd has read of the OOM kill there.
		"usr/sbin/dd": "#!/bin/sh\n/bin/dd \"$@\"\nstatus=$?\nsleep 3\nexit $status\n",
		"bin/ipcs":    "#!/bin/sh\nexec cat /proc/sysvipc/shm\n",
		"bin/pgrep":   "#!/bin/sh\nexec pidof \"$@\"\n",
	} {
		put(tar.Header{Name: name, Mode: 0o755}, []byte(content))
	}
	check(t, w.Flush())
	// Two empty blocks end an archive.
	base := append(bytes.Clone(archive.Bytes()), make([]byte, 1024)...)
	put(tar.Header{Name: "setuid", Mode: 0o4755}, must(os.ReadFile(filepath.Join(artifacts.Bin, "workload")))(t))
	check(t, w.Close())

	add := func(layer []byte, config v1.Config, names ...string) {
		// The label makes it an image of its own.
		config.Env, config.Labels = []string{"PATH=/usr/sbin:/bin"}, map[string]string{"name": names[0]}
		if config.Cmd == nil {
			config.Cmd = []string{"sh"}
		}
		image := must(scratchimage.New(layer, "amd64", config))(t)
		for _, name := range names {
			check(t, files.AddImage(name, image))
		}
	}
	const e2e, tools = "e2e-test-images/", "k8s-staging-cri-tools/"
	add(base, v1.Config{}, e2e+"busybox:1.29-2")
	add(base, v1.Config{Cmd: []string{"nginx", "master process", "80"}}, e2e+"nginx:1.14-2")
	add(base, v1.Config{Cmd: []string{"nginx", "master process", "80"}}, e2e+"httpd:2.4.39-4")
	add(base, v1.Config{Cmd: []string{"nginx", "master process", "12003"}}, tools+"hostnet-nginx-amd64:latest")
	add(archive.Bytes(), v1.Config{Cmd: []string{"/setuid", "-euid"}}, e2e+"nonewprivs:1.3")
	add(base, v1.Config{}, "pause:3.9")
	add(base, v1.Config{}, tools+"test-image-tags:1", tools+"test-image-tags:2", tools+"test-image-tags:3")
	for _, name := range []string{"latest:latest", "tag:test", "tag:all", "1:latest", "2:latest", "3:latest"} {
		add(base, v1.Config{}, tools+"test-image-"+name)
	}
	for name, user := range map[string]string{
		"user-uid": "1002", "user-username": "www-data", "user-uid-group": "1003:1003", "user-username-group": "www-data:www-data", "predefined-group": "1000",
	} {
		add(base, v1.Config{User: user}, tools+"test-image-"+name+":latest")
	}
}
