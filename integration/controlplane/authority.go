package controlplane

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"testing"
	"time"

	"k8s.io/client-go/util/keyutil"
)

// Authority signs a cluster's certificates.
type Authority struct {
	CertificatePEM string

	t           testing.TB
	certificate *x509.Certificate
	key         crypto.Signer
}

func newKeyPEM(t testing.TB) string {
	key, err := keyutil.MakeEllipticPrivateKeyPEM()
	check(t, err)
	return string(key)
}

func newAuthority(t testing.TB) *Authority {
	a := &Authority{t: t}
	a.certificate, a.key, a.CertificatePEM, _ = a.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "test"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
	return a
}

// Issue returns a certificate for a user in a group, or a server, and its key.
func (a *Authority) Issue(name, group string) string {
	_, _, certificate, key := a.sign(&x509.Certificate{
		Subject:     pkix.Name{CommonName: name, Organization: []string{group}},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth},
	})
	return certificate + key
}

func (a *Authority) sign(template *x509.Certificate) (_ *x509.Certificate, _ crypto.Signer, certificatePEM, keyPEM string) {
	keyPEM = newKeyPEM(a.t)
	parsed, err := keyutil.ParsePrivateKeyPEM([]byte(keyPEM))
	check(a.t, err)
	key := parsed.(crypto.Signer)
	parent, parentKey := a.certificate, a.key
	if parent == nil {
		parent, parentKey = template, key
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-24*time.Hour), time.Now().Add(24*time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), parentKey)
	check(a.t, err)
	certificate, err := x509.ParseCertificate(der)
	check(a.t, err)
	return certificate, key, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})), keyPEM
}
