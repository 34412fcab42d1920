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
	authorizationcel "k8s.io/apiserver/pkg/authorization/cel"
	webhookutil "k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/apiserver/plugin/pkg/authorizer/webhook"
	"k8s.io/apiserver/plugin/pkg/authorizer/webhook/metrics"

	"github.com/warren-gateway/warren/config"
)

// The extra keys that tell a webhook the workspace. The library caches by the whole question, and so by them too.
const (
	webhookClusterKey = "authorization.kcp.io/cluster-name"
	webhookPathKey    = "authorization.warren.dev/path"
)

// A question that got no answer is not put again for a moment, since one request may ask it to decide and again to explain.
const (
	failureTime  = time.Second
	failuresKept = 1024
)

// Webhook is the operator's authorizer.
type Webhook struct {
	stock    *webhook.WebhookAuthorizer
	failed   *cache.LRUExpireCache
	failures prometheus.Counter
}

// OpenWebhook returns nil if the options name none.
func OpenWebhook(options config.Webhooks, failures prometheus.Counter) (*Webhook, error) {
	path := options.AuthorizationWebhookConfigFile
	if path == "" {
		return nil, nil
	}
	w := &Webhook{failed: cache.NewLRUExpireCache(failuresKept), failures: failures}
	server, err := webhookutil.LoadKubeconfig(path, nil)
	if err == nil {
		w.stock, err = webhook.New(server, options.AuthorizationWebhookVersion, options.AuthorizationWebhookCacheAuthorizedTTL, options.AuthorizationWebhookCacheUnauthorizedTTL,
			config.WebhookRetries(), authorizer.DecisionNoOpinion, nil, "", metrics.NoopAuthorizerMetrics{}, authorizationcel.NewDefaultCompiler())
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use --authorization-webhook-config-file %q: %w", path, err)
	}
	return w, nil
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
	question := sha256.Sum256(fmt.Appendf(nil, "%q", []string{
		fmt.Sprint(request.GetUser()), request.GetVerb(), request.GetPath(),
		request.GetAPIGroup(), request.GetResource(), request.GetSubresource(), request.GetNamespace(), request.GetName(),
	}))
	if _, failed := w.failed.Get(question); failed {
		return verdict{asked: true, failed: true}
	}
	ctx, cancel := context.WithTimeout(context.Background(), config.WebhookTimeout)
	defer cancel()
	decision, reason, err := w.stock.Authorize(ctx, request)
	if err != nil { // which the library has logged
		w.failures.Inc()
		w.failed.Add(question, struct{}{}, failureTime)
		return verdict{asked: true, failed: true}
	}
	return verdict{asked: true, allowed: decision == authorizer.DecisionAllow, reason: fmt.Sprintf("%.500s", reason)}
}

// AskedFor is a request with another caller.
type AskedFor struct {
	authorizer.Attributes
	Subject user.Info
}

// GetUser returns that caller.
func (a AskedFor) GetUser() user.Info { return a.Subject }
