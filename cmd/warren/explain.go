package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/discovery"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"

	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
)

// explanation is what explain-access prints as JSON.
type explanation struct {
	Allowed bool              `json:"allowed"`
	Steps   authz.Explanation `json:"steps"`
}

func newExplainCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "explain-access VERB RESOURCE[/NAME]", Short: "Show each step by which a request is allowed or refused", Args: arguments(2, "a verb and a resource or URL"),
		Example: "  warren explain-access --workspace root:shop --as alice --as-group staff list secrets -n default",
	}
	connect, format, flags := addWorkspaceFlags(command), addOutputFlag(command), command.Flags()
	var spec authorizationv1.SubjectAccessReviewSpec
	var about authorizationv1.ResourceAttributes
	flags.StringVar(&spec.User, "as", "", "`user` to ask about (default: yourself)")
	flags.StringArrayVar(&spec.Groups, "as-group", nil, "`group` that the user is in, which the server cannot look up; repeat it for more")
	flags.StringVarP(&about.Namespace, "namespace", "n", "", "`namespace` of the request (default: all of them)")
	flags.StringVar(&about.Subresource, "subresource", "", "`name` of a subresource, such as status")
	command.RunE = func(_ *cobra.Command, args []string) error {
		if spec.User == "" && (len(spec.Groups) > 0 || flags.Changed("as")) {
			return errors.New("--as must name a user")
		}
		server, workspace, err := connect()
		if err != nil {
			return err
		}
		server.Host, server.WarningHandler = server.Host+workspace.RequestPath(), rest.NoWarnings{} // a failure comes as one too
		if about.Verb = args[0]; strings.HasPrefix(args[1], "/") {
			spec.NonResourceAttributes = &authorizationv1.NonResourceAttributes{Verb: args[0], Path: args[1]}
		} else if spec.ResourceAttributes, err = resolveResource(server, about, args[1]); err != nil {
			return fmt.Errorf("cannot find %q in workspace %s: %w", args[1], workspace, err)
		}
		steps, err := askForSteps(command.Context(), server, spec)
		if err != nil {
			return err
		}
		rows, deciding := [][]string{{"STEP", "RESULT", "REASON"}}, steps.Deciding()
		for _, step := range steps {
			rows = append(rows, []string{step.Name, map[bool]string{true: "passed", false: "refused"}[step.Passed], step.Reason})
		}
		if err := format.write(command.OutOrStdout(), explanation{deciding.Passed, steps}, rows); err != nil || deciding.Passed {
			return err
		}
		return fmt.Errorf("the request is refused at the step %q", deciding.Name)
	}
	return command
}

// resolveResource takes a resource by any name that kubectl does.
func resolveResource(server *rest.Config, about authorizationv1.ResourceAttributes, text string) (*authorizationv1.ResourceAttributes, error) {
	text, about.Name, _ = strings.Cut(text, "/")
	wanted := schema.ParseGroupResource(strings.ToLower(text))
	switch wanted.Resource {
	case "*", "users", "groups", "uids", "userextras": // RBAC knows these, and discovery does not
		about.Group, about.Resource = wanted.Group, wanted.Resource
		return &about, nil
	}
	client, err := discovery.NewDiscoveryClientForConfig(server)
	if err != nil {
		return nil, err
	}
	served, err := restmapper.GetAPIGroupResources(client)
	if apierrors.IsForbidden(err) { // whose words discovery drops. The review has them.
		return &about, nil
	} else if err != nil {
		return nil, err
	}
	found, err := restmapper.NewShortcutExpander(restmapper.NewDiscoveryRESTMapper(served), client, nil).ResourcesFor(wanted.WithVersion(""))
	if err != nil {
		return nil, err
	}
	about.Group, about.Version, about.Resource = found[0].Group, found[0].Version, found[0].Resource
	return &about, nil
}

// askForSteps reviews the spec's user, or else the caller.
func askForSteps(ctx context.Context, server *rest.Config, spec authorizationv1.SubjectAccessReviewSpec) (steps authz.Explanation, err error) {
	client, err := authorizationclient.NewForConfig(server)
	if err != nil {
		return nil, err
	}
	asking := metav1.ObjectMeta{Annotations: map[string]string{authz.StepsAnnotation: "true"}}
	var answer metav1.Object
	if spec.User == "" {
		own := authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: spec.ResourceAttributes, NonResourceAttributes: spec.NonResourceAttributes}
		answer, err = client.SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{ObjectMeta: asking, Spec: own}, metav1.CreateOptions{})
	} else {
		if namespace, _, err := serviceaccount.SplitUsername(spec.User); err == nil {
			spec.Groups = append(spec.Groups, serviceaccount.MakeGroupNames(namespace)...)
		}
		spec.Groups = append(spec.Groups, user.AllAuthenticated)
		answer, err = client.SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{ObjectMeta: asking, Spec: spec}, metav1.CreateOptions{})
	}
	if err != nil {
		return nil, err
	}
	if json.Unmarshal([]byte(answer.GetAnnotations()[authz.StepsAnnotation]), &steps) != nil || len(steps) == 0 {
		return nil, errors.New("the server does not explain its decisions: it is an older warren, or the workspace is a mount")
	}
	return steps, nil
}
