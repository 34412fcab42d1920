package authz

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	webhookutil "k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/apiserver/plugin/pkg/authorizer/webhook"
	"k8s.io/apiserver/plugin/pkg/authorizer/webhook/metrics"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/warren-gateway/warren/config"
)

// The extra keys that tell a webhook the workspace.
const (
	webhookClusterKey = "authorization.kcp.io/cluster-name"
	webhookPathKey    = "authorization.warren.dev/path"
)

const (
	verdictsKept = 8192
	// failureTime is how long a question that got no answer is not put again. It outlasts a request that asks twice to decide, and again to explain.
	failureTime = 2*config.WebhookTimeout + time.Second
)

// Webhook is the operator's authorizer.
type Webhook struct {
	server  *rest.Config
	options config.Webhooks
	// verdicts are kept by a hash of the question, which has the workspace.
	verdicts *cache.LRUExpireCache
	failures prometheus.Counter
}

// OpenWebhook returns nil if the options name none.
func OpenWebhook(options config.Webhooks, failures prometheus.Counter) (w *Webhook, err error) {
	path := options.AuthorizationWebhookConfigFile
	if path == "" {
		return nil, nil
	}
	w = &Webhook{options: options, verdicts: cache.NewLRUExpireCache(verdictsKept), failures: failures}
	if w.server, err = webhookutil.LoadKubeconfig(path, nil); err == nil {
		_, err = w.stock()
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use --authorization-webhook-config-file %q: %w", path, err)
	}
	return w, nil
}

// stock returns a client for one question. Its own cache would keep each whole, and a tenant can make that megabytes. Connections are shared.
func (w *Webhook) stock() (*webhook.WebhookAuthorizer, error) {
	return webhook.New(w.server, w.options.AuthorizationWebhookVersion, 0, 0, config.WebhookRetries(), authorizer.DecisionNoOpinion, nil, "", metrics.NoopAuthorizerMetrics{}, nil)
}

// verdict is what the webhook has said. The zero verdict is that of a webhook that was not asked.
type verdict struct {
	asked, allowed, failed bool
	reason                 string
}

// askWebhook puts a request to it under the name that no other workspace's user can have.
func (a *Authorizer) askWebhook(cluster logicalcluster.Name, request authorizer.Attributes) verdict {
	if a.Webhook == nil || a.directory.Cluster(cluster) == nil || len(identityIn(cluster, request.GetUser()).names) == 0 {
		return verdict{}
	}
	known := Describe(Global(KnownIn(cluster, request.GetUser())))
	subject := &user.DefaultInfo{Name: known.Username, UID: known.UID, Groups: known.Groups, Extra: map[string][]string{}}
	for key, values := range known.Extra {
		subject.Extra[key] = values
	}
	subject.Extra[webhookClusterKey], subject.Extra[webhookPathKey] = []string{cluster.String()}, []string{a.directory.Path(cluster).String()}
	return a.Webhook.ask(AskedFor{request, subject})
}

// askForEntry is satisfied if the webhook allows either the request or entry.
func (a *Authorizer) askForEntry(cluster logicalcluster.Name, request authorizer.Attributes) verdict {
	said := a.askWebhook(cluster, request)
	if said.asked && !said.allowed {
		if entry := a.askWebhook(cluster, entering(request.GetUser())); entry.allowed {
			return entry
		}
	}
	return said
}

// WebhookAllows is for a check that RBAC answers in a way of its own.
func (a *Authorizer) WebhookAllows(cluster logicalcluster.Name, request authorizer.Attributes) bool {
	return a.askWebhook(cluster, request).allowed
}

func (w *Webhook) ask(request authorizer.Attributes) verdict {
	labels, _ := request.GetLabelSelector() // the library leaves out one that is malformed
	fields, _ := request.GetFieldSelector()
	caller := request.GetUser()
	question := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q %q", caller.GetGroups(), caller.GetExtra(), fields, labels.String(), []string{
		caller.GetName(), caller.GetUID(), request.GetVerb(), request.GetPath(),
		request.GetAPIGroup(), request.GetAPIVersion(), request.GetResource(), request.GetSubresource(), request.GetNamespace(), request.GetName(),
	}))
	if kept, found := w.verdicts.Get(question); found {
		return kept.(verdict)
	}
	said, ttl := verdict{asked: true, failed: true}, failureTime
	ctx, cancel := context.WithTimeout(context.Background(), config.WebhookTimeout)
	defer cancel()
	if client, err := w.stock(); err != nil {
		klog.ErrorS(err, "Cannot call the authorization webhook")
	} else if decision, reason, err := client.Authorize(ctx, request); err == nil { // or else the library has logged why
		said, ttl = verdict{asked: true, reason: fmt.Sprintf("%.500s", reason)}, w.options.AuthorizationWebhookCacheUnauthorizedTTL
		if decision == authorizer.DecisionAllow {
			said.allowed, ttl = true, w.options.AuthorizationWebhookCacheAuthorizedTTL
		}
	}
	if said.failed {
		w.failures.Inc()
	}
	w.verdicts.Add(question, said, ttl)
	return said
}

// AskedFor is a request with another caller.
type AskedFor struct {
	authorizer.Attributes
	Subject user.Info
}

// GetUser returns that caller.
func (a AskedFor) GetUser() user.Info { return a.Subject }
