package main

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/coreos/go-systemd/v22/journal"
	"github.com/sirupsen/logrus"

	"gracebridge/oci"
)

// runtimeLog writes where the real runtime is about to.
func runtimeLog(line oci.CommandLine) *logrus.Logger {
	log := logrus.New()
	if line.LogFormat == "json" {
		log.SetFormatter(&logrus.JSONFormatter{})
	}
	switch {
	case line.Log == "":
	case strings.HasPrefix(line.Log, "journald:"), strings.HasPrefix(line.Log, "syslog:"):
		log.SetOutput(journalWriter{})
	default:
		// Standard error is the container's, so it is no place to fall back to.
		log.SetOutput(io.Discard)
		if file, err := os.OpenFile(strings.TrimPrefix(line.Log, "file:"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644); err == nil {
			log.SetOutput(file)
		}
	}
	return log
}

// hookWarn also logs to the journal, as runc shows only a failed hook's output.
func hookWarn(err error) {
	fmt.Fprintln(io.MultiWriter(journalWriter{}, os.Stderr), "gracebridge-runc hook:", err)
}

type journalWriter struct{}

func (journalWriter) Write(message []byte) (int, error) {
	_ = journal.Send(string(message), journal.PriWarning, map[string]string{"SYSLOG_IDENTIFIER": "gracebridge-runc"})
	return len(message), nil
}

// survivePanic, deferred, makes a warning of a fault that would fail the container.
func survivePanic(warn func(error)) {
	if problem := recover(); problem != nil {
		warn(fmt.Errorf("panic: %v", problem))
	}
}
