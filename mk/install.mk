# Installing, and the Debian package, which holds the same tree with the service and its settings.

.PHONY: install uninstall deb install-files deb-file

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
VERSION := $(shell sed -n 's/.*define QD_VERSION "\(.*\)"/\1/p' lib/include/quantd.h)
PRODUCTS = $(addprefix $(BUILD)/,quantd libquantd.a libquantd.so)
TO = $(DESTDIR)$(PREFIX)
TO_LIB = $(DESTDIR)$(LIBDIR)
# A staged tree is not the system's, and only root may rewrite the loader's cache.
LDCONFIG = [ -n "$(DESTDIR)" ] || [ $$(id -u) != 0 ] || /sbin/ldconfig

install: ## install the program, libquantd, its header and quantd.pc (PREFIX, LIBDIR, DESTDIR)
	@scripts/install-packages build
	@$(MAKE) install-files

install-files: $(PRODUCTS)
	install -D $(BUILD)/quantd "$(TO)/bin/quantd"
	install -D -m 644 lib/include/quantd.h "$(TO)/include/quantd.h"
	install -D -m 644 $(BUILD)/libquantd.a "$(TO_LIB)/libquantd.a"
	install -m 644 $(BUILD)/libquantd.so "$(TO_LIB)/libquantd.so.$(VERSION)"
	ln -sf libquantd.so.$(VERSION) "$(TO_LIB)/$(SONAME)"
	ln -sf $(SONAME) "$(TO_LIB)/libquantd.so"
	@sed -e 's|@PREFIX@|$(PREFIX)|' -e 's|@LIBDIR@|$(patsubst $(PREFIX)/%,$${prefix}/%,$(LIBDIR))|' \
	  -e 's|@VERSION@|$(VERSION)|' -e 's|@LIBS@|$(strip $(LIB_LIBS))|' config/quantd.pc.in | \
	  install -D -m 644 /dev/stdin "$(TO_LIB)/pkgconfig/quantd.pc"
	@$(LDCONFIG)

uninstall: ## remove what `make install` put there (with the same variables)
	rm -f "$(TO)/bin/quantd" "$(TO)/include/quantd.h" $(patsubst %,"$(TO_LIB)/%",libquantd.a \
	  libquantd.so $(SONAME) libquantd.so.$(VERSION) pkgconfig/quantd.pc)
	@$(LDCONFIG)

DEB_MAINTAINER ?= quantd maintainers <root@localhost>
DEB_ARCH = $(shell dpkg --print-architecture)
DEB_LIBDIR = /usr/lib/$(shell dpkg-architecture -qDEB_HOST_MULTIARCH)
# Laid out as dpkg's tools expect a source package to be.
DEB_WORK = $(BUILD)/deb
DEB_ROOT = $(DEB_WORK)/debian/quantd

deb: ## build build/quantd_VERSION_ARCH.deb
	@scripts/install-packages build deb
	@$(MAKE) deb-file

deb-file: $(PRODUCTS)
	@rm -rf $(DEB_WORK) && install -d $(DEB_ROOT) $(DEB_ROOT)/DEBIAN
	@$(MAKE) --silent install-files DESTDIR=$(DEB_ROOT) PREFIX=/usr LIBDIR=$(DEB_LIBDIR)
	@strip --strip-unneeded $(DEB_ROOT)/usr/bin/quantd $(DEB_ROOT)$(DEB_LIBDIR)/libquantd.so.$(VERSION)
	@strip --strip-debug $(DEB_ROOT)$(DEB_LIBDIR)/libquantd.a
	@install -D -m 644 config/quantd.ini $(DEB_ROOT)/etc/quantd/quantd.ini
	@sed 's|/usr/local/bin/|/usr/bin/|' config/quantd.service | \
	  install -D -m 644 /dev/stdin $(DEB_ROOT)/lib/systemd/system/quantd.service
	@install -D -m 644 LICENSE $(DEB_ROOT)/usr/share/doc/quantd/copyright
	@install -D -m 644 -t $(DEB_ROOT)/usr/share/doc/quantd README.md CHANGELOG.md openapi.yaml
	@install -D -m 644 -t $(DEB_ROOT)/usr/share/doc/quantd/docs docs/*.md
	@install -D -m 644 -t $(DEB_ROOT)/usr/share/doc/quantd/docs/guides docs/guides/*.md
	@install -m 644 $(addprefix config/debian/,conffiles triggers) $(DEB_ROOT)/DEBIAN
	@install $(addprefix config/debian/,postinst prerm postrm) $(DEB_ROOT)/DEBIAN
	@sed 's|@MAINTAINER@|$(DEB_MAINTAINER)|' config/debian/control >$(DEB_WORK)/debian/control
	@printf 'quantd (%s) stable; urgency=medium\n\n  * Release.\n\n -- %s  %s\n' \
	  $(VERSION) '$(DEB_MAINTAINER)' "$$(date -R)" >$(DEB_WORK)/debian/changelog
	@cd $(DEB_WORK) && umask 022 && \
	  echo 'libquantd $(subst libquantd.so.,,$(SONAME)) quantd (>= $(VERSION))' >debian/quantd/DEBIAN/shlibs && \
	  dpkg-shlibdeps debian/quantd/usr/bin/quantd debian/quantd$(DEB_LIBDIR)/libquantd.so.$(VERSION) && \
	  dpkg-gencontrol -Pdebian/quantd
	dpkg-deb --root-owner-group -Zxz -z2 --build $(DEB_ROOT) $(BUILD)/quantd_$(VERSION)_$(DEB_ARCH).deb
