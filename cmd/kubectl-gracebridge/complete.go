package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"
)

// completionTimeout keeps a cluster that is away from hanging the shell.
const completionTimeout = 5 * time.Second

// names offers nothing if the list fails, as kubectl does.
func (p *plugin) names(
	command *cobra.Command, resource schema.GroupVersionResource, namespace, prefix, typed string,
) (names []cobra.Completion) {
	settings, err := p.kubectl.ToRESTConfig()
	if err != nil {
		return nil
	}
	client, err := metadata.NewForConfig(settings)
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(command.Context(), completionTimeout)
	defer cancel()
	list, err := client.Resource(resource).Namespace(namespace).List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return nil
	}
	for _, item := range list.Items {
		if strings.HasPrefix(prefix+item.Name, typed) {
			names = append(names, prefix+item.Name)
		}
	}
	return names
}

func (p *plugin) completeNodes(command *cobra.Command, given []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	names := p.names(command, schema.GroupVersionResource{Version: "v1", Resource: "nodes"}, "", "", typed)
	return slices.DeleteFunc(names, func(name string) bool { return slices.Contains(given, name) }), cobra.ShellCompDirectiveNoFileComp
}

func (p *plugin) completeNamespaces(command *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	namespaces := schema.GroupVersionResource{Version: "v1", Resource: "namespaces"}
	return p.names(command, namespaces, "", "", typed), cobra.ShellCompDirectiveNoFileComp
}

func (p *plugin) completePods(command *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	namespace, _, _ := p.kubectl.ToRawKubeConfigLoader().Namespace()
	resource, prefix := schema.GroupVersionResource{Version: "v1", Resource: "pods"}, ""
	if kind, _, qualified := strings.Cut(typed, "/"); qualified {
		prefix = kind + "/"
		if strings.HasPrefix(kind, "deploy") {
			resource = schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: "deployments"}
		}
	}
	return p.names(command, resource, namespace, prefix, typed), cobra.ShellCompDirectiveNoFileComp
}

// firstOnly is for a command that takes one argument.
func firstOnly(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(command *cobra.Command, given []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(given) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return complete(command, given, typed)
	}
}
