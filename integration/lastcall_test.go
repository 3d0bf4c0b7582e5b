//go:build e2e

package integration

import (
	"encoding/binary"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/integration/node"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
)

// databases holds Debian's Redis and PostgreSQL on the node, with a shell and their libraries.
const databases = "/srv/databases"

func databasePod(name string, graceSeconds int64, command ...string) *corev1.Pod {
	p := pod(name, graceSeconds)
	c := &p.Spec.Containers[0]
	c.Command, c.Args = command, nil
	for _, dir := range []string{"bin", "lib", "lib64", "usr", "postgres"} {
		p.Spec.Volumes = append(p.Spec.Volumes, hostPath(dir, databases+"/"+dir))
		c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: dir, MountPath: "/" + dir})
	}
	p.Annotations[plan.DisposableAnnotation] = "true"
	return p
}

// containerLog reads every log of the container that its pod is named after, on a node that is off.
func containerLog(n *node.Node, name string) (text string) {
	for _, dir := range n.ReadDir("/var/log/pods") {
		if strings.HasPrefix(dir, "default_"+name+"-") {
			dir = "/var/log/pods/" + dir + "/" + name + "/"
			for _, log := range n.ReadDir(dir) {
				text += n.ReadFile(dir + log)
			}
		}
	}
	return text
}

func TestEveryProcessGetsItsChance(t *testing.T) {
	t.Parallel()
	for name, base := range map[string]*shared{"systemd": idleNode, "cgroupfs": cgroupfsNode} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if name != "systemd" {
				long(t)
			}
			n := base.boot(t)
			redis := databasePod("redis", 60, "/bin/sh", "-c", "/usr/bin/redis-server --dir /records --save '3600 1'; echo stopped")
			postgres := databasePod("postgres", 5, "/usr/lib/postgresql/15/bin/postgres", "-D", "/postgres", "-k", "", "-c", "shared_buffers=4MB")
			postgres.Spec.SecurityContext = &corev1.PodSecurityContext{RunAsUser: new(int64(999))}
			for _, p := range []*corev1.Pod{redis, postgres} {
				n.WriteFile(manifestPath(p), manifest(t, p))
			}
			// This one sees every process of the node, and its last call must reach only its own worker.
			stuck := pod("stuck", 3, "-launcher", "-stubborn")
			stuck.Spec.HostPID = true
			// Its image's stop signal is SIGUSR1.
			launcher := databasePod("launcher", 60, "/bin/sh", "-c", "/workload -name launcher -launcher -need=3s; echo stopped")
			launcher.Spec.Containers[0].Image = node.SignalImage
			addPods(t, n, stuck, launcher, inLastPhase(pod("bystander", 60)))

			n.Eventually("Redis has a key", func() bool {
				return strings.HasPrefix(n.Try("chroot "+databases+" /usr/bin/redis-cli set unsaved precious").Stdout, "OK")
			})
			n.Eventually("PostgreSQL answers", func() bool { return n.Try(psql+" -c 'select 1'").Status == 0 })
			n.Run(`systemd-run -u client sh -c "{ echo 'create table kept (a int);'; sleep infinity; } | ` + psql + `"`)
			n.WaitForJournal("CREATE TABLE")
			// This session is inside the container, behind a shell, as kubectl exec would start it.
			n.Run(`systemd-run -u visitor sh -c 'sleep infinity | crictl exec -i $$(crictl ps -q --name postgres) /bin/sh -c "` +
				`/usr/lib/postgresql/15/bin/psql -h 127.0.0.1 -U postgres; exit"'`)
			n.Eventually("both sessions are open", func() bool {
				return n.Try(psql+` -Atc "select count(*) from pg_stat_activity where application_name = 'psql'"`).Stdout == "3\n"
			})

			requireContains(t, n.Run("gracebridge plan"), "default/redis-node redis: "+report.IgnoresStopSignal)
			if found := n.Try("gracebridge doctor").Stdout; !strings.Contains(found, "default/redis-node redis") || strings.Contains(found, "postgres") {
				t.Error("want doctor to name Redis, and not PostgreSQL; got", found)
			}
			n.Shutdown(powerOff)

			requireContains(t, containerLog(n, "redis"), "Received SIGTERM", "DB saved on disk")
			requireContains(t, n.ReadFile(node.RecordDir+"/dump.rdb"), "precious")
			requireContains(t, containerLog(n, "postgres"), "received smart shutdown request", "database system is shut down")
			// The state in pg_control is 1 after a clean shutdown. Any other means crash recovery.
			if state := binary.LittleEndian.Uint32([]byte(n.ReadFile(databases + "/postgres/global/pg_control"))[16:]); state != 1 {
				t.Error("the state of the database is", state)
			}
			if worker, bystander := n.Record("stuck-worker"), n.Record("bystander"); !worker.InOrder("signal", "done") ||
				!bystander.InOrder("signal", "done") || bystander.At("signal") < n.Record("stuck").End() {
				t.Error("the worker:", worker, "the bystander:", bystander)
			}
			if parent, worker := n.Record("launcher"), n.Record("launcher-worker"); !parent.InOrder("signal user defined signal 1", "forward", "done") ||
				!worker.InOrder("signal terminated", "done") || worker.At("signal") < parent.At("forward") {
				t.Errorf("want the launcher to get its image's signal, and its worker to hear only from it; got %v and %v", parent, worker)
			}
			r := lastReport(t, n)
			if redis, postgres := reported(t, r, "redis"), reported(t, r, "postgres"); !redis.IgnoredStopSignal || postgres.IgnoredStopSignal ||
				postgres.LastCall == nil || *postgres.LastCall < postgres.Asked || postgres.Outcome != report.Finished {
				t.Errorf("%+v\n%+v", redis, postgres)
			}
		})
	}
}
