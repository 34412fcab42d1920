package customresource

import (
	"context"
	"net/http"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/registry/customresource/tableconvertor"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/objectstore"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
)

// wantsTable goes by the first choice, as every handler can give a table.
func wantsTable(r *http.Request) bool {
	first, _, _ := strings.Cut(r.Header.Get("Accept"), ",")
	return strings.Contains(first, "as=Table")
}

// agesIn has the library print a version's columns of dates as text, which is what they count from. It is nil if that fails.
func agesIn(version apiextensionsv1.CustomResourceDefinitionVersion) func(runtime.Object) []objectstore.Age {
	var cells []int
	var dates []column
	for i, given := range orAge(version.AdditionalPrinterColumns) {
		if given.Type == "date" {
			cells, dates = append(cells, 1+i), append(dates, column{Name: given.Name, Type: "string", JSONPath: given.JSONPath})
		}
	}
	printer, err := tableconvertor.New(dates)
	if err != nil {
		return nil
	}
	return func(object runtime.Object) (ages []objectstore.Age) {
		table, err := printer.ConvertToTable(context.Background(), object, nil)
		for i := 0; err == nil && i < len(cells); i++ {
			var since metav1.Time
			if text, isText := table.Rows[0].Cells[1+i].(string); isText && since.UnmarshalQueryParameter(text) == nil {
				ages = append(ages, objectstore.Age{Cell: cells[i], Since: since})
			}
		}
		return ages
	}
}

type column = apiextensionsv1.CustomResourceColumnDefinition

// orAge is what the library shows.
func orAge(columns []column) []column {
	if len(columns) == 0 {
		return []column{{Name: "Age", Type: "date", JSONPath: ".metadata.creationTimestamp"}}
	}
	return columns
}

func addWorkspaceColumns(spec *apiextensionsv1.CustomResourceDefinitionSpec) {
	annotation := func(key string) string { return ".metadata.annotations." + strings.ReplaceAll(key, ".", `\.`) }
	for i := range spec.Versions {
		columns := &spec.Versions[i].AdditionalPrinterColumns
		*columns = append(orAge(*columns),
			column{Name: registry.WorkspaceColumn, Type: "string", JSONPath: annotation(tenancy.PathAnnotation)},
			column{Name: registry.IDColumn, Type: "string", Priority: 1, JSONPath: annotation(logicalcluster.AnnotationKey)})
	}
}
