package admissionregistration

import (
	"context"
	"encoding/json"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// authorAnnotation holds an [Author] as JSON. The server alone writes it.
const authorAnnotation = "warren.dev/author"

// Author is who last changed what a rule does, as they were then.
type Author struct {
	authenticationv1.UserInfo
	// Provider says that they wrote it through an export's virtual workspace, by a claim.
	Provider bool `json:"provider,omitempty"`
}

// AuthorOf returns a rule's author, unless it was stored without one.
func AuthorOf(rule metav1.Object) (author Author, known bool) {
	known = json.Unmarshal([]byte(rule.GetAnnotations()[authorAnnotation]), &author) == nil
	return author, known
}

func recordAuthor[T storage.Object](ctx context.Context, rule, old T) {
	if !rewrites(rule, old) {
		tenancy.Annotate(rule, authorAnnotation, old.GetAnnotations()[authorAnnotation])
		return
	}
	caller, _ := request.UserFrom(ctx)
	author := Author{authz.Describe(authz.KnownIn(tenancy.ClusterFrom(ctx), caller)), tenancy.AddressFrom(ctx).Service == tenancy.ExportService}
	delete(author.Extra, user.CredentialIDKey)
	recorded, _ := json.Marshal(author) // strings always encode
	tenancy.Annotate(rule, authorAnnotation, string(recorded))
}
