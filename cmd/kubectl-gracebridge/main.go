// Command kubectl-gracebridge is a kubectl plugin that shows what gracebridge's nodes have published, and asks them to drain and reboot.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/pflag"
	"k8s.io/klog/v2"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	// kubectl accepts this provider too.
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc"

	"gracebridge/internal/plugin/cluster"
	"gracebridge/internal/term"
)

// version is set by the Makefile.
var version = "devel"

func main() { os.Exit(run(os.Args[1:], os.Stdout, os.Stderr)) }

// plugin holds the flags that every command takes.
type plugin struct {
	kubectl   *genericclioptions.ConfigFlags
	format    format
	chunkSize int64
}

func run(args []string, stdout, stderr io.Writer) (status int) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A second Ctrl-C does not wait for the nodes to be put back.
	context.AfterFunc(ctx, stop)
	p, parsed := &plugin{kubectl: genericclioptions.NewConfigFlags(true)}, false
	root := &cobra.Command{
		Use:              "kubectl-gracebridge",
		Annotations:      map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl gracebridge"},
		Short:            "Reboot nodes safely, and show how they would shut down and how they did",
		Version:          version,
		SilenceErrors:    true,
		SilenceUsage:     true,
		PersistentPreRun: func(*cobra.Command, []string) { parsed = true },
	}
	flags := root.PersistentFlags()
	p.kubectl.AddFlags(flags)
	addVerbosity(flags)
	flags.VarP(&p.format, "output", "o", "the output's format (default: a table)")
	flags.Int64Var(&p.chunkSize, "chunk-size", 500, "list this many objects in each request, or all at once if 0")
	root.AddCommand(p.nodesCommand(), p.planCommand(), p.reportCommand(), p.podsCommand(), p.rehearseCommand(),
		p.rebootCommand(), p.drainCommand(), p.resumeCommand(), p.powerOffCommand(), p.waitCommand(),
		p.statusCommand(), p.cancelCommand())
	// It fails only for a flag that does not exist.
	_ = root.RegisterFlagCompletionFunc("namespace", p.completeNamespaces)
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)

	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if !parsed {
		for line := range strings.SplitSeq("error: "+err.Error(), "\n") {
			fmt.Fprintln(stderr, term.Clean(line))
		}
		fmt.Fprintf(stderr, "See '%s --help'.\n", command.CommandPath())
		return 2
	}
	// An error may quote a node or a webhook, so a newline inside one begins no line.
	for _, part := range partsOf(err) {
		fmt.Fprintln(stderr, "error:", term.Clean(part.Error()))
	}
	return 1
}

// partsOf undoes errors.Join.
func partsOf(err error) (parts []error) {
	joined, isJoined := err.(interface{ Unwrap() []error })
	if !isJoined || errors.Join(joined.Unwrap()...).Error() != err.Error() {
		return []error{err}
	}
	for _, part := range joined.Unwrap() {
		parts = append(parts, partsOf(part)...)
	}
	return parts
}

// addVerbosity adds kubectl's -v, which logs the requests.
func addVerbosity(flags *pflag.FlagSet) {
	var all flag.FlagSet
	klog.InitFlags(&all)
	flags.AddGoFlag(all.Lookup("v"))
}

func (p *plugin) connect() (cluster.Client, error) {
	settings, err := p.kubectl.ToRESTConfig()
	if err != nil {
		return cluster.Client{}, err
	}
	return cluster.Connect(settings, p.chunkSize)
}

// connectToNamespace also returns the namespace that the flags or the kubeconfig choose.
func (p *plugin) connectToNamespace() (cluster.Client, string, error) {
	c, err := p.connect()
	if err != nil {
		return c, "", err
	}
	namespace, _, err := p.kubectl.ToRawKubeConfigLoader().Namespace()
	return c, namespace, err
}

// selectorFlags adds kubectl's flags that choose objects.
func selectorFlags(command *cobra.Command) *metav1.ListOptions {
	options := new(metav1.ListOptions)
	command.Flags().StringVarP(&options.LabelSelector, "selector", "l", "", "show only what has these labels, such as app=db")
	command.Flags().StringVar(&options.FieldSelector, "field-selector", "", "show only what has these fields, such as metadata.name=a")
	return options
}
