# A Rack application: a page of products, with the same data as JSON for its script.

require "erb"
require "json"

class Catalog
  include ERB::Util

  Product = Struct.new(:name, :cents, :tags)

  ERB.new(<<~HTML).def_method(self, "page(products)", "page.erb")
    <table>
    <% products.each do |product| %>
      <tr>
        <td><a href="/products/<%= url_encode(product.name) %>"><%= h(product.name) %></a></td>
        <td><%= price(product) %></td>
        <td><%= h(product.tags.sort.join(", ")) %></td>
      </tr>
    <% end %>
    </table>
    <script type="application/json"><%= JSON.generate(products.map(&:to_h)) %></script>
  HTML

  def call(_request)
    [200, { "Content-Type" => "text/html" }, [page(products.sort_by(&:cents))]]
  end

  private

  def products
    (1..100).map { |n| Product.new("Lamp & shade #{n}", n * 7919 % 10_000, ["new", "size #{n % 5}"]) }
  end

  def price(product)
    format("%d.%02d", *product.cents.divmod(100))
  end
end

run Catalog.new
