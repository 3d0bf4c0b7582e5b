// Package controlplane runs etcd, kube-apiserver, the controller manager and the
// scheduler on the host's loopback, where they outlive the test node's shutdowns.
package controlplane

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"gracebridge/deploy"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// ControlPlane is a cluster with no nodes yet.
type ControlPlane struct {
	*kubernetes.Clientset
	*Authority
	// Address is the API server's, and Kubeconfig is an administrator's file.
	Address, Kubeconfig string

	t        testing.TB
	bin, dir string
}

// Programs finds or fetches the control plane's programs, helm and kubectl, and returns their directory.
func Programs(t testing.TB) string {
	module, err := exec.CommandContext(t.Context(), "go", "env", "GOMOD").Output()
	check(t, err)
	build := exec.CommandContext(t.Context(), filepath.Join(filepath.Dir(string(module)), "integration/node/build-image.sh"), "control-plane")
	build.Stderr = os.Stderr
	dir, err := build.Output()
	check(t, err)
	return strings.TrimSpace(string(dir))
}

// Start runs the programs in bin until the test ends.
func Start(t testing.TB, bin string) *ControlPlane {
	t.Helper()
	c := StartAPIServer(t, bin)
	common := []string{"--kubeconfig", c.Kubeconfig, "--secure-port=0", "--leader-elect=false"}
	c.run("kube-scheduler", common...)
	// It creates this directory, and tries to run whatever is in it.
	c.run("kube-controller-manager", append(common, "--flex-volume-plugin-dir", filepath.Join(c.dir, "flex"))...)
	return c
}

// StartAPIServer is Start without the scheduler and the controller manager.
func StartAPIServer(t testing.TB, bin string) *ControlPlane {
	t.Helper()
	c := &ControlPlane{t: t, bin: bin, dir: t.TempDir(), Authority: newAuthority(t)}
	c.Address = c.freeAddress()
	ca, server := c.write("ca.pem", c.CertificatePEM), c.write("server.pem", c.Issue("kube-apiserver", "servers"))
	c.Kubeconfig = c.write("admin.conf", Kubeconfig(c.Address, ca, c.write("admin.pem", c.Issue("admin", "system:masters"))))

	etcd, peer := "http://"+c.freeAddress(), "http://"+c.freeAddress()
	c.run("etcd", "--data-dir", filepath.Join(c.dir, "etcd"), "--listen-client-urls", etcd, "--advertise-client-urls", etcd,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer)
	_, port, _ := net.SplitHostPort(c.Address)
	signer := c.write("signer.pem", newKeyPEM(t))
	c.run("kube-apiserver", "--etcd-servers", etcd, "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port", port,
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24",
		"--tls-cert-file", server, "--tls-private-key-file", server, "--client-ca-file", ca,
		"--service-account-key-file", signer, "--service-account-signing-key-file", signer, "--service-account-issuer=test",
		"--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction", "--disable-admission-plugins=ServiceAccount",
		"--allow-privileged")

	config, err := clientcmd.BuildConfigFromFlags("", c.Kubeconfig)
	check(t, err)
	config.QPS = -1
	// With the files read now, nothing goes on watching them after the test.
	check(t, rest.LoadTLSFiles(config))
	config.CertFile, config.KeyFile, config.CAFile = "", "", ""
	c.Clientset, err = kubernetes.NewForConfig(config)
	check(t, err)
	for deadline := time.Now().Add(3 * time.Minute); ; time.Sleep(250 * time.Millisecond) {
		if _, err = c.Discovery().RESTClient().Get().AbsPath("/readyz").DoRaw(t.Context()); err == nil {
			break
		}
		if time.Now().After(deadline) {
			t.Fatal("the API server did not become ready: ", err)
		}
	}
	return c
}

// LetNodesListNodes applies the role that a cluster with gracebridge should have.
func (c *ControlPlane) LetNodesListNodes() {
	var role rbacv1.ClusterRole
	var binding rbacv1.ClusterRoleBinding
	first, second, _ := strings.Cut(deploy.RBAC, "\n---\n")
	check(c.t, errors.Join(yaml.UnmarshalStrict([]byte(first), &role), yaml.UnmarshalStrict([]byte(second), &binding)))
	_, roleErr := c.RbacV1().ClusterRoles().Create(c.t.Context(), &role, metav1.CreateOptions{})
	_, bindingErr := c.RbacV1().ClusterRoleBindings().Create(c.t.Context(), &binding, metav1.CreateOptions{})
	check(c.t, errors.Join(roleErr, bindingErr))
}

func (c *ControlPlane) run(name string, args ...string) {
	log, err := os.Create(filepath.Join(c.dir, name+".log"))
	check(c.t, err)
	defer log.Close()
	command := exec.Command(filepath.Join(c.bin, name), args...)
	command.Stdout, command.Stderr, command.SysProcAttr = log, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	check(c.t, command.Start())
	c.t.Cleanup(func() {
		_ = command.Process.Kill()
		_ = command.Wait()
		if text, _ := os.ReadFile(log.Name()); c.t.Failed() {
			c.t.Logf("the end of %s's log:\n%s", name, text[max(0, len(text)-2000):])
		}
	})
}

func (c *ControlPlane) write(name, content string) string {
	path := filepath.Join(c.dir, name)
	check(c.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func (c *ControlPlane) freeAddress() string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(c.t, err)
	defer listener.Close()
	return listener.Addr().String()
}

// Kubeconfig names its certificates by their paths, as kubelet's does.
func Kubeconfig(address, caFile, clientFile string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: test}}]
clusters: [{name: test, cluster: {server: "https://%s", certificate-authority: %q}}]
users: [{name: test, user: {client-certificate: %[3]q, client-key: %[3]q}}]
`, address, caFile, clientFile)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
